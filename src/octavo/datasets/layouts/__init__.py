"""The ways in which people lay out images and labels, one a module."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.datasets import arrays
from octavo.datasets.dataset import Dataset, Listing
from octavo.datasets.files import IMAGE_SUFFIXES, files_under, images_under, is_image, printable
from octavo.datasets.labels import boxes, masks, pictures
from octavo.datasets.layouts import coco, feeds, folders, lists, split_lists, voc, yolo
from octavo.datasets.locate import locate, root_of
from octavo.sources.urls import file_name, redact

# Each takes a folder and the names of its images, and gives None where the layout is another. The first to answer wins.
IN_FOLDER: tuple[Callable[[Path, list[str]], Listing | None], ...] = (
    coco.find,
    yolo.find_listed_splits,
    yolo.find,
    voc.find,
    lists.find,
)
BY_SUFFIX: dict[str, Callable[[Path], Listing]] = {
    ".json": coco.read,
    ".yaml": yolo.read,
    ".yml": yolo.read,
    **dict.fromkeys(arrays.SUFFIXES, feeds.read),
}


def open_dataset(source: str, base: Path, sha256: str | None = None) -> Dataset:
    """Lists the samples and labels of any source. No image is read yet."""
    path = locate(source, base, sha256)
    if path.is_dir():
        listing = _list_folder(path)
    elif is_image(path.name):
        listing = folders.read(path.parent, [path.name])
    else:
        listing = BY_SUFFIX.get(path.suffix.lower(), lists.read)(path)
    if not listing.samples:
        raise OctavoError(
            f'data: no images in "{redact(source)}". Expected files that end in {", ".join(IMAGE_SUFFIXES)}, or '
            "arrays in .npy or .npz."
        )
    dataset = as_dataset(redact(source), root_of(path), listing)
    return replace(dataset, listing=split_lists.apply(dataset.listing, path)) if path.is_dir() else dataset


def as_dataset(source: str, root: Path, listing: Listing) -> Dataset:
    """Settles how the labels are read, once and for all the samples together."""
    listing = boxes.settle(masks.settle(pictures.attach(listing, root), root), source)
    if not listing.classes:
        present = {number for sample in listing.samples for number in sample.only("label", "boxes").class_numbers}
        listing = listing.changed(present=tuple(sorted(present)))
    named = (s if s.name.isascii() else replace(s, name=printable(s.name)) for s in listing.samples)
    return Dataset(printable(source), root, listing).holding(named)


def holds_arrays(source: str, base: Path) -> bool:
    """Whether a source is an array file or a folder of them. It fetches nothing, and stops at the first image."""
    if "://" in source:
        return arrays.is_array_file(file_name(source))
    if not (path := base / Path(source).expanduser()).is_dir():
        return arrays.is_array_file(source)
    return not any(images_under(path)) and any(files_under(path, arrays.is_array_file))


def _list_folder(folder: Path) -> Listing:
    names = pictures.without_labels(list(images_under(folder)))
    if not names:
        return feeds.find(folder) or Listing(samples=())
    try:
        found = next(filter(None, (find(folder, names) for find in IN_FOLDER)), None)
    except OctavoError as error:
        # Only a task that needs these labels stops for it: class folders stand by themselves.
        return folders.read(folder, names).changed(fault=str(error))
    return found or folders.read(folder, names)
