"""Hashes of the user's own models and images, read again only when a file has been touched."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.datasets.builtin import SCHEME
from octavo.datasets.layouts import open_dataset
from octavo.sources import cache
from octavo.sources.archives import is_archive
from octavo.sources.fetch import fetch
from octavo.sources.kinds import kind


def of_files(paths: Sequence[Path]) -> str:
    """One hash of these files' contents, in order. A dangling link counts as an empty file."""
    stats = {path: path.stat() for path in paths if path.exists()}
    touched = [(str(path.absolute()), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()]
    memo = cache.entry("hashes", touched, len(paths))
    if not memo.is_file():
        hashes = (files.sha256(path) if path in stats else "" for path in paths)
        files.write(memo, hashlib.sha256("\n".join(hashes).encode()).hexdigest())
    return memo.read_text()


def of_file(source: str, base: Path) -> str | None:
    return of_files([fetch(source, base)]) if kind(source, base) == "file" else None


def of_model(path: Path) -> str:
    """Covers external data too. Refuses a file that is no float model, so that no stage reads an image for it."""
    if path.is_file() and is_archive(path):
        return of_files([path])
    from octavo.graph import load  # a second that the default models don't need

    proto = load.parse(path)
    if load.is_quantized(proto):
        raise OctavoError(f"{path} is already quantized. Give the float model that it was made from.")
    return of_files(load.parts(proto, path))


def of_images(source: str | None, base: Path, sha256: str | None = None) -> str | None:
    """Covers a data set's images and labels, wherever its layout keeps them, and no other file beside them."""
    if source is None or source.startswith(SCHEME) or kind(source) in ("url", "hub"):
        return None
    if (path := base / Path(source).expanduser()).is_file() and is_archive(path):
        return of_files([path])
    dataset = open_dataset(source, base, sha256)
    images = of_files(list(dict.fromkeys(map(dataset.path, dataset.files))))
    return hashlib.sha256((images + repr(dataset.listing)).encode()).hexdigest()
