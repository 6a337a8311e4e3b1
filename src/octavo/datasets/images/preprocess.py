"""From an image to a model's input, and from the input's coordinates back to the image's."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.core.arrays import Array
from octavo.datasets.images import deep_pixels

FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
    "nearest": Image.Resampling.NEAREST,
    "lanczos": Image.Resampling.LANCZOS,
}
LONGEST_RESIZED = 64  # times the crop's area; a longer strip is cropped first, to bound the memory

Size = tuple[int, int]  # width, then height, as Pillow has it


@dataclass(frozen=True)
class Framing:
    """Where an image of `size` lies in the input: `input = image * scale + offset`. Each pair is x, then y."""

    size: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]

    def apply(self, points: Array) -> NDArray[np.float64]:
        """Points of the image, as pairs on the last axis, in the input's pixels."""
        return np.asarray(points * np.array(self.scale) + np.array(self.offset))

    def undo(self, points: Array) -> NDArray[np.float64]:
        """Points of the input, as pairs on the last axis, in the image's own pixels."""
        return np.asarray((points - np.array(self.offset)) / np.array(self.scale))


def resize(image: Image.Image, settings: Preprocess) -> tuple[Array, Framing]:
    """RGB pixels of the input's size, channels last. They are uint8, or float32 where the image has deeper values."""
    assert settings.size, "a resolved spec has its size"
    height, width = settings.size
    method = FILTERS[settings.interpolation]
    scaled, scale = _scaled(image.size, (width, height), settings)
    left, top = _offset(scaled[0], width, settings), _offset(scaled[1], height, settings)

    def place(source: Image.Image, border: float | tuple[int, ...]) -> Array:
        if scaled[0] * scaled[1] > LONGEST_RESIZED * width * height and settings.resize == "center_crop":
            x, y = image.width / scaled[0], image.height / scaled[1]
            box = -left * x, -top * y, min((width - left) * x, image.width), min((height - top) * y, image.height)
            return np.asarray(source.resize((width, height), method, box))
        canvas = Image.new(source.mode, (width, height), border)
        canvas.paste(source.resize(scaled, method), (left, top))
        return np.asarray(canvas)

    framing, border = Framing(image.size, scale, (left, top)), _border_colour(settings)
    if (deep := deep_pixels(image)) is None:
        return place(image, border), framing
    values = deep.for_divisor(settings.divide)  # Pillow resizes floats one channel at a time
    planes = [place(Image.fromarray(values[..., min(at, values.shape[2] - 1)]), border[at]) for at in range(3)]
    return np.stack(planes, axis=-1), framing


def _scaled(image: Size, size: Size, settings: Preprocess) -> tuple[Size, tuple[float, float]]:
    """The size that the whole image is resized to before it is cropped or padded, and the scale of each side."""
    fraction = 1 if settings.resize in ("stretch", "letterbox") else settings.crop_fraction
    box = size[0] / fraction, size[1] / fraction
    if settings.rounding != "nearest":
        box = math.floor(box[0]), math.floor(box[1])
    if settings.resize in ("stretch", "stretch_crop"):
        scaled = round(box[0]), round(box[1])
        return scaled, (scaled[0] / image[0], scaled[1] / image[1])
    covers = settings.resize == "center_crop"
    ratio = (max if covers else min)(box[0] / image[0], box[1] / image[1])
    if covers and settings.rounding != "nearest" and box[0] == box[1]:  # both libraries round the longer side down
        return (int(box[0] * image[0] / min(image)), int(box[0] * image[1] / min(image))), (ratio, ratio)
    return (max(1, round(image[0] * ratio)), max(1, round(image[1] * ratio))), (ratio, ratio)


def _offset(scaled: int, side: int, settings: Preprocess) -> int:
    """Where the resized image starts along one side of the input. It is negative where the image is cropped."""
    if settings.resize == "letterbox" and settings.align == "top_left":
        return 0
    if scaled <= side:
        return (side - scaled) // 2
    return -round((scaled - side) / 2) if settings.rounding == "torchvision" else -((scaled - side) // 2)


def _border_colour(settings: Preprocess) -> tuple[int, ...]:
    if settings.resize != "border":
        return (settings.pad,) * 3
    mean = np.broadcast_to(settings.mean, 3)[:: -1 if settings.channels == "bgr" else 1]
    return tuple(round(level) for level in np.clip(mean * settings.divide, 0, 255))


def arrange(pixels: Array, settings: Preprocess) -> Array:
    """RGB pixels on the last axis, in the model's channels. Grey is rounded as Pillow does it (ITU-R 601)."""
    if settings.channels == "gray":
        luma = pixels @ np.array([[19595], [38470], [7471]], np.int32)
        return np.asarray((luma + 0x8000) >> 16 if pixels.dtype == np.uint8 else luma / 0x10000, pixels.dtype)
    return pixels[..., ::-1] if settings.channels == "bgr" else pixels


def normalize(pixels: Array, settings: Preprocess) -> NDArray[np.float32]:
    """`(pixel / divide - mean) / std`, channels last, for one RGB image or a batch."""
    values = arrange(pixels, settings).astype(np.float32) / np.float32(settings.divide)
    values -= np.asarray(settings.mean, np.float32)
    values /= np.asarray(settings.std, np.float32)
    return values
