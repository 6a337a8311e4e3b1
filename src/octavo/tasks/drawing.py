"""A picture that a task draws its answer on."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

Colour = tuple[int, int, int]
GOLDEN = 0.618  # steps round the colour wheel that keep neighbouring classes apart


class Canvas:
    """A copy of a picture, scaled so that its longer side is `longest`. Places are in the picture's own pixels."""

    def __init__(self, picture: Image.Image, longest: int | None = None) -> None:
        self._longest = longest
        self.show(picture)

    def show(self, picture: Image.Image) -> None:
        """Starts again from another picture."""
        self.image = ImageOps.contain(picture, (self._longest,) * 2) if self._longest else picture.copy()
        self._scale = self.image.width / picture.width
        self._stroke = max(1, round(max(self.image.size) / 320))
        self._pen = ImageDraw.Draw(self.image)

    def tint(self, area: NDArray[np.bool_], colour: Colour) -> None:
        """`area` covers the whole picture, at any resolution."""
        opacity = Image.fromarray(area.astype(np.uint8) * 128).resize(self.image.size, Image.Resampling.NEAREST)
        self.image.paste(colour, mask=opacity)

    def line(self, start: Sequence[float], end: Sequence[float], colour: Colour) -> None:
        self._pen.line([value * self._scale for value in (*start, *end)], fill=colour, width=self._stroke)

    def point(self, x: float, y: float) -> None:
        self._pen.circle((x * self._scale, y * self._scale), self._stroke + 0.5, fill=(0, 255, 120), outline="black")

    def box(self, sides: tuple[float, float, float, float], colour: Colour) -> None:
        left, top, right, bottom = (side * self._scale for side in sides)
        self._pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=self._stroke + 1)

    def caption(self, text: str, x: float = 0, y: float = 0, colour: Colour = (255, 255, 255)) -> None:
        """Above the point where there is room, and never off the right edge."""
        font, text = _font(7 + 4 * self._stroke), " ".join(text.split())
        width, height = self._pen.textlength(text, font) + 4, font.size + 4
        left, top = max(0, min(x * self._scale, self.image.width - width)), max(0, y * self._scale - height)
        self._pen.rectangle((left, top, left + width, top + height), fill=colour)
        self._pen.text((left + 2, top + 1), text, fill="black", font=font)


def class_colour(index: int) -> Colour:
    red, green, blue = (round(255 * share) for share in hsv_to_rgb((0.33 + index * GOLDEN) % 1, 0.65, 1))
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, since Pillow's own font has no accents."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
