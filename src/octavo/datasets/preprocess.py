"""From an image to a model's input, and from the input's coordinates back to the image's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.config.spec import Preprocess

FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
    "nearest": Image.Resampling.NEAREST,
}
LONGEST_RESIZED = 64  # times the crop's area; a longer strip is cropped first, to bound the memory


@dataclass(frozen=True)
class Framing:
    """Where an image of `size` lies in the input: `input = image * scale + offset`. Each pair is x, then y."""

    size: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]

    def undo(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Points of the input, as pairs on the last axis, in the image's own pixels."""
        return np.asarray((points - np.array(self.offset)) / np.array(self.scale))


def resize(image: Image.Image, settings: Preprocess) -> tuple[NDArray[np.uint8], Framing]:
    """RGB pixels of the input's size, channels last."""
    assert settings.size, "a resolved spec has its size"
    height, width = settings.size
    method = FILTERS[settings.interpolation]
    if settings.resize == "stretch":
        framing = Framing(image.size, (width / image.width, height / image.height), (0, 0))
        return np.asarray(image.resize((width, height), method)), framing

    if settings.resize == "letterbox":
        ratio = min(height / image.height, width / image.width)
    else:
        ratio = max(height / settings.crop_fraction / image.height, width / settings.crop_fraction / image.width)
    scaled = max(1, round(image.width * ratio)), max(1, round(image.height * ratio))

    if settings.resize == "letterbox":
        left, top = ((width - scaled[0]) // 2, (height - scaled[1]) // 2) if settings.align == "center" else (0, 0)
        canvas = Image.new("RGB", (width, height), (settings.pad,) * 3)
        canvas.paste(image.resize(scaled, method), (left, top))
        return np.asarray(canvas), Framing(image.size, (ratio, ratio), (left, top))

    left, top = (scaled[0] - width) // 2, (scaled[1] - height) // 2
    if scaled[0] * scaled[1] > LONGEST_RESIZED * width * height:
        x, y = image.width / scaled[0], image.height / scaled[1]
        box = left * x, top * y, min((left + width) * x, image.width), min((top + height) * y, image.height)
        cropped = image.resize((width, height), method, box)
    else:
        cropped = image.resize(scaled, method).crop((left, top, left + width, top + height))
    return np.asarray(cropped), Framing(image.size, (ratio, ratio), (-left, -top))


def arrange(pixels: NDArray[np.uint8], settings: Preprocess) -> NDArray[np.uint8]:
    """RGB pixels on the last axis, in the model's channels. Grey is rounded as Pillow does it (ITU-R 601)."""
    if settings.channels == "gray":
        luma = (pixels @ np.array([19595, 38470, 7471], np.int32) + 0x8000) >> 16
        return np.asarray(luma[..., None], np.uint8)
    return pixels[..., ::-1] if settings.channels == "bgr" else pixels


def normalize(pixels: NDArray[np.uint8], settings: Preprocess) -> NDArray[np.float32]:
    """`(pixel / divide - mean) / std`, channels last, for one RGB image or a batch."""
    values = arrange(pixels, settings).astype(np.float32) / np.float32(settings.divide)
    values -= np.asarray(settings.mean, np.float32)
    values /= np.asarray(settings.std, np.float32)
    return values
