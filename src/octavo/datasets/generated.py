"""Folders of images that Octavo writes once, so that every data set is plain files."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from octavo.config.cache import cache_dir


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder of that name, which `fill` writes the first time. It appears whole or not at all."""
    folder = cache_dir() / "images" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f"{name}.lock"), TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.is_dir():
                fill(Path(scratch) / name)
                (Path(scratch) / name).rename(folder)
    return folder


def save_png(pixels: NDArray[np.uint8], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
