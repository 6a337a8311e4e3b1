"""Large temporary folders, which a killed run doesn't leave behind for good."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from octavo.core.files import DISK_FULL, SCRATCH_PREFIX, cannot_write

_LOCK = "lock"
_FILES = "files"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields an empty folder under TMPDIR, and removes it afterwards. First it removes those of killed runs."""
    for other in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        _remove_if_abandoned(other)
    home = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
    try:
        with FileLock(home / _LOCK):
            (home / _FILES).mkdir()
            yield home / _FILES
    except OSError as error:
        # A failed `write` names no file. Writes to any other place are explained where they are made.
        if error.errno in DISK_FULL and (not error.filename or str(home) in f"{error.filename} {error.filename2}"):
            raise cannot_write(home, error) from error
        raise
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _remove_if_abandoned(home: Path) -> None:
    """The system frees a lock when its process ends, however it ends. So a free lock means that the owner is gone."""
    # A held lock raises a TimeoutError, which is an OSError, and so does a folder that another run has just removed.
    with suppress(OSError):
        # An owner makes the inner folder only once it holds the lock, so without one it may just be starting.
        if _is_own(home) and (home / _FILES).is_dir():
            with FileLock(home / _LOCK, timeout=0):
                shutil.rmtree(home / _FILES)
            shutil.rmtree(home)


def _is_own(home: Path) -> bool:
    """Windows has no user ids, but gives each user a temporary folder of their own."""
    return not home.is_symlink() and (os.name == "nt" or home.stat().st_uid == os.getuid())
