"""Writing that leaves a whole file or none, and hashing."""

import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octavo.core.errors import OctavoError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a draft beside `path`, with the same suffix, that replaces it once the block ends well."""
    if path.exists() and not path.is_file():
        raise OctavoError(f"could not write {path}: it is a folder or a device. Give the name of a file.")
    draft = path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")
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
        raise OctavoError(
            f"could not write {path}: {error.strerror or error}. Free some space or choose another place, and rerun."
        ) from error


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
