"""Writing that leaves a whole file or none, and hashing."""

import errno
import glob
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octavo.core.cache import cache_dir
from octavo.core.errors import OctavoError

SCRATCH_PREFIX = "octavo-scratch-"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def cannot_write(path: Path, error: OSError) -> OctavoError:
    """The error for a failed write. It names the cache or the temporary folder, where the user chose no path."""
    if path.is_relative_to(cache_dir()):
        place, other = f"to the cache {cache_dir()}", "set OCTAVO_CACHE to another folder"
    elif path == Path(tempfile.gettempdir()) or any(part.startswith(SCRATCH_PREFIX) for part in path.parts):
        place, other = f"to the temporary folder {tempfile.gettempdir()}", "set TMPDIR to another folder"
    else:
        place, other = str(path), "choose another place"
    if error.errno in DISK_FULL:
        remedy = "Free some space"
    else:
        remedy = "Make it writable" if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) else "Check the path"
    return OctavoError(f"could not write {place}: {error.strerror or error}. {remedy}, or {other}, and rerun.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a draft beside `path`, with the same suffix, that replaces it once the block ends well."""
    if path.exists() and not path.is_file():
        raise OctavoError(f"could not write {path}: it is a folder or a device. Give the name of a file.")
    # Random, since threads share a process id, and so can containers that share a cache.
    draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.draft{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name without its content
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def clear_drafts(path: Path) -> None:
    """Removes what killed writers of `path` left. Only for a caller whose lock keeps other writers out."""
    for draft in path.parent.glob(f".{glob.escape(path.stem)}.*.draft{path.suffix}"):
        draft.unlink()


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
