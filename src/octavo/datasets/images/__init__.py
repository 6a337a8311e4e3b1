"""Any image file as upright 8-bit RGB, with its own values where it has deeper ones. And the count of bad files."""

import logging
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.datasets.images import deep

log = logging.getLogger(__name__)

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "AVIF")  # Pillow's others include one that runs code
_DEEP = "octavo.deep"
NAMED = 10  # corrupt images that get a line of their own


class CorruptImage(OctavoError):
    """A file that is named like an image but can't be used as one."""


def read(path: Path) -> Image.Image:
    """Goes by content, not by name. Alpha is dropped, as the loaders that models are trained with drop it."""
    try:
        if found := deep.read_colour(path):
            return _picture_of(found)
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > limits.MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return as_rgb(image)
    except Image.DecompressionBombError:
        raise CorruptImage(f"{path}: larger than the limit of {limits.MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        cause = "the file is empty" if not path.stat().st_size else "not an image of a known format"
        raise CorruptImage(f"{path}: {cause}.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise CorruptImage(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def stored_size(path: Path) -> tuple[tuple[int, int], int] | None:
    """The width and height of an image as it is stored, and EXIF's orientation. None where it is corrupt."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            exif = image.getexif() if "exif" in image.info else {}  # asking a PNG that has none would decode it
            return image.size, int(exif.get(ExifTags.Base.Orientation, 1))
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, Image.DecompressionBombError):
        return None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _picture_of(deep.DeepPixels.of(np.asarray(image)))
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def deep_pixels(image: Image.Image) -> deep.DeepPixels | None:
    """The values of a 16-bit or float image, which are what a model gets. Its picture is then only to look at."""
    found: deep.DeepPixels | None = image.info.get(_DEEP)
    return found


def _picture_of(pixels: deep.DeepPixels) -> Image.Image:
    image = Image.fromarray(pixels.in_8_bits())
    image.info[_DEEP] = pixels
    return image


class Skipped:
    """Names and counts corrupt images, and stops the run once too many of `total` are."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.count = 0

    def add(self, error: CorruptImage) -> None:
        self.count += 1
        if self.count > max(1, limits.MAX_CORRUPT_SHARE * self.total) or self.count == self.total:
            raise OctavoError(
                f"data: at least {self.count} of {self.total} images are corrupt or missing, and the limit is "
                f"{limits.MAX_CORRUPT_SHARE:.0%}. Mend or remove them. The last was {error}"
            )
        if self.count <= NAMED:
            log.warning("Skipped the corrupt image %s", error)

    def report(self) -> None:
        if self.count > 1:
            log.warning("Skipped %d corrupt images in all.", self.count)
