"""Any image file as upright 8-bit RGB, and the count of those that can't be read."""

import logging
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from octavo.core import limits
from octavo.core.errors import OctavoError

log = logging.getLogger(__name__)

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "AVIF")  # Pillow's others include one that runs code
NAMED = 10  # corrupt images that get a line of their own

# `read` applies Octavo's own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class CorruptImage(OctavoError):
    """A file that is named like an image but can't be used as one."""


def read(path: Path) -> Image.Image:
    """Goes by content, not by name. Alpha is dropped, as the loaders that models are trained with drop it."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > limits.MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except Image.DecompressionBombError:
        raise CorruptImage(f"{path}: larger than the limit of {limits.MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        cause = "the file is empty" if not path.stat().st_size else "not an image of a known format"
        raise CorruptImage(f"{path}: {cause}.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise CorruptImage(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255 instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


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
