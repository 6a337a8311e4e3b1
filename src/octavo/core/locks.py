"""A lock between processes that any Unix user may take, whoever made its file."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

log = logging.getLogger(__name__)

_held: set[tuple[int, Path]] = set()  # by thread


@contextmanager
def exclusive(path: Path, waiting: str) -> Iterator[None]:
    """Holds the lock at `path`, and logs `waiting` if it has to wait. A thread that holds it may take it again."""
    if (key := (threading.get_ident(), path.absolute())) in _held:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path) if sys.platform == "win32" else _flock(path, waiting):
        _held.add(key)
        try:
            yield
        finally:
            _held.remove(key)


@contextmanager
def _flock(path: Path, waiting: str) -> Iterator[None]:
    """`FileLock` refuses another user's file in a folder such as /tmp. Nothing is written here, so any file will do."""
    import fcntl

    # Linux refuses O_CREAT on another user's file in /tmp, so making the file is a step of its own.
    with suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)
        with suppress(PermissionError):  # a FAT disk has no modes
            os.fchmod(made, 0o666)  # whatever the umask
        os.close(made)
    access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # NFS locks only what is open for writing
    descriptor = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("%s", waiting)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it with a forked child
        os.close(descriptor)
