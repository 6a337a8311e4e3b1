"""Entries of the user's cache, each whole or absent, whoever else is running and whenever they are killed."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from octavo.core.cache import cache_dir
from octavo.core.errors import OctavoError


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
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)  # what a killed process left
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise OctavoError(
            f"could not write to the cache {cache_dir()}: {error.strerror or error}. "
            "Free some space, or set OCTAVO_CACHE to another folder."
        ) from error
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
