"""Labels that give a class to each pixel: a PNG of class numbers for each image."""

import csv
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.config.reading import read_text
from octavo.config.spec import Labels
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import ClassList, Listing
from octavo.datasets.images import FORMATS
from octavo.datasets.labels.names import names_near

VOID = 255  # a pixel that has no label
BLACK_AND_WHITE = ClassList(present=(0, VOID))
SMUDGE = 48  # how far lossy compression moves black or white, but at an edge
SAMPLED = 100  # the masks that show which values a data set uses
ADE20K = "objectInfo150.txt"  # its list of classes. They count from 1, and 0 is no label.
ROBOFLOW = "_classes.csv"


@dataclass(frozen=True)
class MaskFile:
    """`numbers` gives the model's class for each value that has one. Without it, a value is its own class."""

    path: Path
    numbers: Mapping[int, int] | None = None


def read(mask: MaskFile) -> NDArray[np.int32]:
    """The class of each pixel, or -1 where it has none."""
    values = _pixels(mask.path)
    if mask.numbers is None:
        return values
    table = [mask.numbers.get(value, -1) for value in range(values.max() + 1)]
    return np.asarray(np.array(table, np.int32)[values])


def values_in(path: Path) -> set[int]:
    return set(np.flatnonzero(np.bincount(_pixels(path).ravel())).tolist())


def settle(listing: Listing, root: Path) -> Listing:
    """Finds which values the masks hold, and what 0 and 255 mean. White is a class only if no mask has a third."""
    paths = [root / sample.mask.name for sample in listing.samples if sample.mask]
    if not paths:
        return listing
    sampled, values = paths[:: len(paths) // SAMPLED + 1], set[int]()
    for index, path in enumerate(dict.fromkeys([*sampled, *paths])):
        if index >= len(sampled) and not values <= {0, VOID}:
            break
        with suppress(OctavoError):  # only a task that scores masks stops for a bad one
            values |= values_in(path)
    near, bare = list(paths[0].parents)[:3], ClassList(present=tuple(sorted(values - {VOID})))
    if VOID in values and values <= {0, VOID}:
        return listing.changed(mask_classes=BLACK_AND_WHITE)
    if any((folder / ADE20K).is_file() for folder in near):
        return listing.changed(mask_classes=bare, settled=Labels(offset=-1))
    names = _roboflow_names(near[0] / ROBOFLOW) or names_near(near)
    # The boxes' classes lack the background, and a list that stops short of the masks' values is of something else.
    of_boxes = any(sample.boxes for sample in listing.samples) and names == listing.classes
    fits = max(bare.present, default=0) < len(names) and not of_boxes
    return listing.changed(mask_classes=ClassList(names=names) if fits else bare)


def _roboflow_names(path: Path) -> tuple[str, ...]:
    """The class names in Roboflow's table, each row of which is a pixel's value and a name."""
    rows = csv.reader(read_text(path).splitlines() if path.is_file() else [], skipinitialspace=True)
    names = {int(row[0]): row[1].strip() for row in rows if len(row) == 2 and row[0].isdecimal()}
    return tuple(names.get(value, str(value)) for value in range(min(max(names, default=-1), VOID) + 1))


def _pixels(path: Path) -> NDArray[np.int32]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            values = np.asarray(image).astype(np.int32)  # of a palette image, these are its indices
            lossy = image.format in ("JPEG", "WEBP")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise OctavoError(f"{path}: expected a PNG of class numbers: {error}. Mend or remove it.") from None
    if values.ndim == 3:
        if values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).max() > (SMUDGE if lossy else 0):
            raise OctavoError(f"{path}: expected class numbers, received colours. Save it as a grey or palette PNG.")
        values = values[..., 0]
    if lossy:  # only black and white survive the compression
        if 0 < values.max() < VOID - SMUDGE or (np.minimum(values, VOID - values) > SMUDGE).mean() > 0.05:
            raise OctavoError(f"{path}: compression has changed its class numbers. Save the masks as PNG.")
        return np.where(values > VOID // 2, VOID, 0).astype(np.int32)
    if values.min() < 0 or values.max() >= 1 << 16:
        raise OctavoError(f"{path}: expected class numbers from 0 up, received {values.min()} to {values.max()}.")
    return values
