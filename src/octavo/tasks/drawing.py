"""A picture that a task draws its answer on."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
MARK = (255, 0, 160)  # a pink that photographs seldom hold
GREEN = (0, 255, 120)
GOLDEN = 0.618  # steps round the colour wheel that keep neighbouring classes apart


class Canvas:
    """A copy of a picture, scaled so that its longer side is `longest`. Places are in the picture's own pixels.

    Without `captions`, only marks carry words and all boxes are green, so that the picture and the marks stand out.
    """

    def __init__(self, picture: Image.Image, longest: int | None = None, captions: bool = True) -> None:
        self._longest, self._captions = longest, captions
        self.show(picture)

    def show(self, picture: Image.Image) -> None:
        """Starts again from another picture. A tiny one keeps its square pixels, which would otherwise blur."""
        longest = self._longest or max(picture.size)
        method = Image.Resampling.NEAREST if longest > 4 * max(picture.size) else Image.Resampling.BICUBIC
        size = [max(1, round(side * longest / max(picture.size))) for side in picture.size]
        self.image = picture.resize(size, method)
        self._scale = self.image.width / picture.width
        self._stroke = max(1, round(max(self.image.size) / 320))
        self._pen = ImageDraw.Draw(self.image)

    def tint(self, area: NDArray[np.bool_], colour: Colour, opacity: float = 0.5) -> None:
        """`area` covers the whole picture, at any resolution."""
        mask = Image.fromarray(area.astype(np.uint8) * np.uint8(round(255 * opacity)))
        self.image.paste(colour, mask=mask.resize(self.image.size, Image.Resampling.NEAREST))

    def line(self, start: Sequence[float], end: Sequence[float], colour: Colour) -> None:
        self._pen.line([value * self._scale for value in (*start, *end)], fill=colour, width=self._stroke + 1)

    def point(self, x: float, y: float) -> None:
        self._pen.circle((x * self._scale, y * self._scale), self._stroke + 2, fill=GREEN, outline="black")

    def ring(self, x: float, y: float) -> None:
        self._pen.circle((x * self._scale, y * self._scale), 8 * self._stroke, outline=MARK, width=self._stroke + 1)

    def box(self, sides: Sequence[float], colour: Colour) -> None:
        self._pen.rectangle(
            self._corners(sides), outline=colour if self._captions else GREEN, width=self._stroke + self._captions
        )

    def mark(self, sides: Sequence[float], text: str, absent: bool = False) -> None:
        """A heavy box around an object that changed. It is white where this model doesn't see the object."""
        colour = WHITE if absent else MARK
        self._pen.rectangle(self._corners(sides, 2 * self._stroke + 2), outline="black", width=2 * self._stroke + 2)
        self._pen.rectangle(self._corners(sides, 2 * self._stroke + 1), outline=colour, width=2 * self._stroke)
        self._write(text, sides[0], sides[1] - 2 * self._stroke / self._scale, colour)

    def caption(self, text: str, x: float = 0, y: float = 0, colour: Colour = WHITE) -> None:
        if self._captions:
            self._write(text, x, y, colour)

    def _corners(self, sides: Sequence[float], margin: float = 0) -> tuple[float, float, float, float]:
        left, top, right, bottom = (side * self._scale for side in sides)
        return left - margin, top - margin, max(left, right) + margin, max(top, bottom) + margin

    def _write(self, text: str, x: float, y: float, colour: Colour) -> None:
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
