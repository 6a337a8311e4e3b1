"""The ways in which people lay out images and labels, one a module."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset, Listing
from octavo.datasets.files import IMAGE_SUFFIXES, images_under, is_image, printable
from octavo.datasets.layouts import coco, folders, lists, yolo
from octavo.datasets.locate import locate, root_of
from octavo.sources.urls import redact

# Each takes a folder and the names of its images, and gives None where the layout is another. The first to answer wins.
IN_FOLDER: tuple[Callable[[Path, list[str]], Listing | None], ...] = (coco.find, yolo.find, lists.find)
BY_SUFFIX: dict[str, Callable[[Path], Listing]] = {".json": coco.read, ".yaml": yolo.read, ".yml": yolo.read}


def open_dataset(source: str, base: Path, sha256: str | None = None) -> Dataset:
    """Lists the images and labels of any source. No image is read yet."""
    path = locate(source, base, sha256)
    if path.is_dir():
        listing = _list_folder(path)
    elif is_image(path.name):
        listing = folders.read(path.parent, [path.name])
    else:
        listing = BY_SUFFIX.get(path.suffix.lower(), lists.read)(path)
    if not listing.samples:
        raise OctavoError(
            f'data: no images in "{redact(source)}". Expected files that end in {", ".join(IMAGE_SUFFIXES)}.'
        )
    named = (s if s.name.isascii() else replace(s, name=printable(s.name)) for s in listing.samples)
    return Dataset(printable(redact(source)), root_of(path), listing).holding(named)


def _list_folder(folder: Path) -> Listing:
    names = list(images_under(folder))
    try:
        found = next(filter(None, (find(folder, names) for find in IN_FOLDER)), None) if names else None
    except OctavoError as error:
        # Only a task that needs these labels stops for it: class folders stand by themselves.
        return folders.read(folder, names).model_copy(update={"fault": str(error)})
    return found or folders.read(folder, names)
