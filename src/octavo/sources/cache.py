"""Entries of the user's cache, each whole or absent, whoever else is running and whenever they are killed."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from octavo.core.cache import cache_dir
from octavo.core.files import DISK_FULL, cannot_write
from octavo.core.locks import exclusive


def entry(section: str, *key: object) -> Path:
    """The folder for `key`, which must hold everything that the content depends on."""
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return cache_dir() / section / digest[:32]


def ensure(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Returns `folder`, first having `fill` write its content elsewhere if it is not there yet."""
    if folder.is_dir():
        return folder
    draft = folder.with_suffix(".draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(folder.with_suffix(".lock"), "Waiting for another Octavo process to fill the cache."):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)  # what a killed process left
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        elsewhere = error.filename and not Path(str(error.filename)).is_relative_to(cache_dir())
        if elsewhere and folder.parent.is_dir() and error.errno not in DISK_FULL:
            raise  # `fill` could not read one of the user's files
        raise cannot_write(folder, error) from error
    return folder


def forget_download(path: Path) -> None:
    """Drops a download that proved bad, so that a rerun fetches it again. Any other file is left alone."""
    if path.parent.parent == cache_dir() / "downloads":
        shutil.rmtree(path.parent, ignore_errors=True)


def made_by(libraries: Iterable[str], *code: str) -> list[str | None]:
    """The part of a key that says which libraries, and which of Octavo's modules (as globs), made an entry."""
    package = Path(__file__).parents[1]
    if stale := [pattern for pattern in code if not any(package.glob(pattern))]:
        # Left unnoticed, the key would no longer change with the code, and an upgrade would reuse old entries.
        raise FileNotFoundError(f"a cache key names {stale[0]}, which matches none of Octavo's files")
    files = sorted(file for pattern in code for file in package.glob(pattern))
    return [*map(library_version, libraries), hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()]


@cache
def library_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
