"""Images with 16-bit or float values. Pillow reads the grey ones, but would cut coloured ones to 8 bits."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.core import limits
from octavo.core.arrays import Array

# With one of these as `preprocess.divide`, the model's maker was thinking of pixels from 0 to 255.
DIVISORS_OF_8_BITS = (127.5, 128, 255, 256)
_PNG, _TIFF = b"\x89PNG", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH, _PNG_COLOURS = 24, 25  # where its header holds them


@dataclass(frozen=True)
class DeepPixels:
    """`values` are float32 with one or three channels last, and `white` is the value of full brightness."""

    values: NDArray[np.float32]
    white: float

    @classmethod
    def of(cls, stored: Array) -> Self:
        planes = np.atleast_3d(stored)
        if not np.isfinite(planes).all():
            raise ValueError("it holds NaN or infinity")
        channels, white = 3 if planes.shape[2] > 2 else 1, 1 if stored.dtype.kind == "f" else 65535
        return cls(planes[..., :channels].astype(np.float32), white)

    def for_divisor(self, divide: float) -> NDArray[np.float32]:
        """The values to divide: on a scale up to 255 if the divisor is meant for 8 bits, and otherwise as they are."""
        return self.values * np.float32(255 / self.white) if divide in DIVISORS_OF_8_BITS else self.values

    def in_8_bits(self) -> NDArray[np.uint8]:
        """RGB. Values beyond black or white, such as temperatures, are stretched over their own range."""
        low, high = min(self.values.min(), 0), max(self.values.max(), self.white)
        levels = np.minimum((self.values - low) * (256 / (high - low)), 255).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(levels, (*levels.shape[:2], 3)))


def read_colour(path: Path) -> DeepPixels | None:
    """None unless the file is a PNG or TIFF with several channels of over 8 bits, or with doubles."""
    with path.open("rb") as file:
        head = file.read(26)
    if head.startswith(_PNG) and len(head) == 26 and head[_PNG_DEPTH] == 16 and head[_PNG_COLOURS]:
        return _read_png(path)
    return _read_tiff(path) if head.startswith(_TIFF) else None


def _read_png(path: Path) -> DeepPixels:
    import png

    try:
        width, height, rows, details = png.Reader(bytes=path.read_bytes()).read()
        _check_size(width * height)
        return DeepPixels.of(np.array(list(rows), np.uint16).reshape(height, width, details["planes"]))
    except (png.Error, zlib.error) as error:
        raise ValueError(error) from None


def _read_tiff(path: Path) -> DeepPixels | None:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.dtype is None or page.dtype.itemsize == 1 or (page.samplesperpixel == 1 and page.dtype.itemsize < 8):
            return None
        _check_size(page.imagewidth * page.imagelength)
        stored = page.asarray()
        return DeepPixels.of(np.moveaxis(stored, 0, -1) if page.axes.startswith("S") else stored)


def _check_size(pixels: int) -> None:
    if pixels > limits.MAX_PIXELS:
        raise Image.DecompressionBombError
