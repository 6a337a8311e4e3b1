"""Images that Octavo's dependencies install, for machines that reach no data host."""

import random
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.core.errors import OctavoError
from octavo.core.parallel import in_parallel
from octavo.datasets.generated import cached_folder, save_png

SCHEME = "builtin:"
DIGITS = "builtin:digits"
PHOTOGRAPHS = "builtin:photographs"

CROPS = 128
CROP_SIZE = 256
SHIPPED = {
    "skimage": [f"data/{name}" for name in ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")]
    + ["data/motorcycle_left.png"],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
    "matplotlib": ["mpl-data/sample_data/grace_hopper.jpg"],
}


def folder(source: str) -> Path:
    writers = {DIGITS: _write_digits, PHOTOGRAPHS: _write_crops}
    if source not in writers:
        raise OctavoError(f'data: expected {" or ".join(writers)}, received "{source}".')
    return cached_folder(f"{source.removeprefix(SCHEME)}-1", writers[source])


def _write_digits(folder: Path) -> None:
    """The 1,797 handwritten digits of Alpaydin and Kaynak (UCI, 1998), which scikit-learn ships at 8×8 in 17 greys."""
    # Its file is read directly, since importing it takes seconds. A row is the pixels, and then the digit.
    rows = np.loadtxt(_package("sklearn") / "datasets/data/digits.csv.gz", delimiter=",")
    for index, row in enumerate(rows):
        pixels = np.round(row[:-1].reshape(8, 8) * 255 / 16).astype(np.uint8)
        save_png(pixels, folder / str(int(row[-1])) / f"{index:04}.png")


def _write_crops(folder: Path) -> None:
    """Seeded squares of 35% to 100% of a photograph's shorter side, half of them mirrored."""
    photographs = [Image.open(_package(name) / file).convert("RGB") for name in SHIPPED for file in SHIPPED[name]]
    draw = random.Random(0).random

    def crop(index: int) -> NDArray[np.uint8]:
        photograph = photographs[index % len(photographs)]
        side = min(photograph.size) * (0.35 + 0.65 * draw())
        left, top = (photograph.width - side) * draw(), (photograph.height - side) * draw()
        part = photograph.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        return np.asarray(part)[:, :: 1 if draw() < 0.5 else -1]

    files = ((crop(index), folder / f"{index:03}.png") for index in range(CROPS))
    list(in_parallel(lambda file: save_png(*file), files))


def _package(name: str) -> Path:
    spec = find_spec(name)
    if not spec or not spec.origin:
        raise OctavoError(f"data: built-in images need the package {name}, which isn't installed. Reinstall Octavo.")
    return Path(spec.origin).parent
