"""Folders of images that Octavo writes once, so that every data set is plain files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.core.cache import cache_dir
from octavo.sources import cache


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder of that name, which `fill` writes the first time. It appears whole or not at all."""
    return cache.ensure(cache_dir() / "images" / name, fill)


def save_png(pixels: NDArray[np.uint8], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
