"""An answer drawn on its image."""

from colorsys import hsv_to_rgb
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from octavo.tasks.prediction import Prediction

Colour = tuple[int, int, int]
GOLDEN = 0.618  # steps round the colour wheel that keep neighbouring classes apart


def draw(image: Image.Image, prediction: Prediction, longest: int | None = None) -> Image.Image:
    """A copy with the label, boxes or points on it, scaled so that its longer side is `longest`."""
    canvas = ImageOps.contain(image, (longest, longest)) if longest else image.copy()
    scale, unit = canvas.width / image.width, max(1, round(max(canvas.size) / 320))
    pen = ImageDraw.Draw(canvas)
    for x, y in prediction.points or ():
        pen.circle((x * scale, y * scale), unit + 0.5, fill=(0, 255, 120), outline="black")
    for detection in reversed(prediction.boxes or ()):  # the most confident on top
        left, top, right, bottom = (side * scale for side in detection.box)
        colour = _colour(detection.index)
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=unit + 1)
        _caption(pen, f"{detection.label} {detection.score:.0%}", (left, top), colour, unit, canvas.width)
    if prediction.labels:
        _caption(pen, prediction.brief(), (0, 0), (255, 255, 255), unit, canvas.width)
    return canvas


def _caption(pen: ImageDraw.ImageDraw, text: str, at: tuple[float, float], fill: Colour, unit: int, room: int) -> None:
    """Above the point where there is room, and never off the right edge."""
    font, text = _font(7 + 4 * unit), " ".join(text.split())
    width, height = pen.textlength(text, font) + 4, font.size + 4
    left, top = max(0, min(at[0], room - width)), max(0, at[1] - height)
    pen.rectangle((left, top, left + width, top + height), fill=fill)
    pen.text((left + 2, top + 1), text, fill="black", font=font)


def _colour(index: int) -> Colour:
    red, green, blue = (round(255 * share) for share in hsv_to_rgb((0.33 + index * GOLDEN) % 1, 0.65, 1))
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, since Pillow's own font has no accents."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
