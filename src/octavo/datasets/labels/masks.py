"""Labels that give a class to each pixel: a PNG of class numbers for each image, in masks/ beside images/."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Listing, Mask
from octavo.datasets.files import relative

VOID = 255  # a pixel that has no label
# Each folder of images, and the folder of masks that may lie beside it.
FOLDERS = {"images": "masks", "JPEGImages": "SegmentationClass"}
_IN_MASKS = re.compile(r"(^|/)(masks|SegmentationClass|SegmentationObject)/")
_IN_IMAGES = re.compile(rf"(.*/|)({'|'.join(FOLDERS)})/(.*)\.[^./]+", re.DOTALL)


def without_masks(names: list[str]) -> list[str]:
    """A folder that is called masks may also be a class. It holds labels only beside a folder of images."""
    if not any(map(_IN_IMAGES.fullmatch, names)):
        return names
    return [name for name in names if not _IN_MASKS.search(name)]


def attach(listing: Listing, root: Path) -> Listing:
    """Gives each sample the mask that has its name, if there is one."""

    def mask_of(name: str) -> Mask | None:
        found = _IN_IMAGES.fullmatch(f"{root.as_posix()}/{name}")
        path = found and Path(f"{found[1]}{FOLDERS[found[2]]}/{found[3]}.png")
        return Mask(relative(path, root)) if path and path.is_file() else None

    if not any(mask_of(sample.name) for sample in listing.samples[:: len(listing.samples) // 500 + 1]):
        return listing
    samples = tuple(replace(sample, mask=mask_of(sample.name)) for sample in listing.samples)
    return listing.model_copy(update={"samples": samples})


def read(path: Path, classes: int | None) -> NDArray[np.int32]:
    """The class of each pixel, or -1 where it has none. For two classes, black and white are 0 and 1."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            values = np.asarray(image).astype(np.int32)  # of a palette image, these are its indices
    except (OSError, ValueError, SyntaxError) as error:
        raise OctavoError(f"{path}: expected a PNG of class numbers: {error}. Mend or remove it.") from None
    if values.ndim == 3:
        if values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
            raise OctavoError(f"{path}: expected class numbers, received colours. Save it as a grey or palette PNG.")
        values = values[..., 0]
    if classes == 2 and np.isin(values, (0, VOID)).all():
        return np.asarray(values // VOID)
    if classes is None or classes <= VOID:
        values[values == VOID] = -1
    if classes and values.max() >= classes:
        raise OctavoError(
            f"{path}: expected class numbers from 0 to {classes - 1}, or {VOID} for a pixel without a label; received "
            f"{values.max()}. Check that the masks count the model's classes from 0."
        )
    return values
