"""Finds the pictures that are labels, so that they are never fed as photographs: masks, and the model's targets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from octavo.datasets.dataset import Dataset, LabelKind, Listing, Mask, Record
from octavo.datasets.files import entries, is_image, relative

# A folder of labels lies beside that of the images, and is named as it is but for one word: train_images, train_masks.
IMAGES = re.compile(r"(.*[_ -]|)(?:images?|imgs?|jpegimages|leftimg8bit)([_ -].*|)")
MASKS = ("masks", "mask", "segmentationclass", "segmentationclassaug", "annotations", "ann", "labels", "gtfine")
TARGETS = ("targets", "target")
OTHERS = ("segmentationobject", "annotations_instance")
# What the name of a label's file may add to its image's. Roboflow keeps a.jpg and a_mask.png in one folder.
# Pairs for super-resolution and denoising mark both names, as in a_LR and a_HR, or as DIV2K's 0801x4 and 0801.
ENDING = re.compile(
    r"([_.-](mask|seg|gt|label|target|leftimg8bit|gtfine_labeltrainids|[lh]r|noisy|clean|x[2348])|(?<=\d{4})x[2348])$"
)
ROBOFLOW = "_mask.png"
LEVELS_UP = 2  # above the data's own folder, as where that is images/val


def without_labels(names: list[str]) -> list[str]:
    """A folder that is called masks may also be a class. It holds labels only beside a folder of images."""
    folders = set(map(PurePosixPath, {name.rpartition("/")[0] for name in names}))
    of_labels = {
        str(folder.with_name(f"{found[1]}{word}{found[2]}")).lower()
        for folder in {each for folder in folders for each in (folder, *folder.parents)}
        if (found := IMAGES.fullmatch(folder.name.lower()))
        for word in (*MASKS, *TARGETS, *OTHERS)
    }
    left_out = {str(f) for f in folders if any(str(each).lower() in of_labels for each in (f, *f.parents))}
    names = [name for name in names if name.rpartition("/")[0] not in left_out]
    stems = {name.rpartition(".")[0] for name in names}
    beside = {name for name in names if name.endswith(ROBOFLOW) and name.removesuffix(ROBOFLOW) in stems}
    return [name for name in names if name not in beside] if len(beside) >= len(names) / 4 else names


def attach(listing: Listing, root: Path) -> Listing:
    """Gives each sample the mask and the target that have its name, where there are any."""
    fed = {sample.name for sample in listing.samples}

    @cache
    def found_in(folder: str) -> tuple[dict[str, Mask], dict[str, Mask]]:
        home = root / folder
        masks = [path for path in entries(home) if path.name.endswith(ROBOFLOW)]
        masks += [path for path in _counterparts(home, root, MASKS) if is_image(path.name)]
        targets = [path for path in _counterparts(home, root, TARGETS) if is_image(path.name)]
        return by_stem(masks), by_stem(targets)

    def by_stem(paths: list[Path]) -> dict[str, Mask]:
        paths = sorted(paths, key=lambda path: path.suffix.lower() != ".png")  # the first of one name counts
        files = [(path.stem, Mask(name)) for path in reversed(paths) if (name := relative(path, root)) not in fed]
        return {_plain(stem): file for stem, file in files} | dict(files)

    def labelled(sample: Record) -> Record:
        folder, _, name = sample.name.rpartition("/")
        stem = name.rpartition(".")[0]
        mask, target = (files.get(stem) or files.get(_plain(stem)) if files else None for files in found_in(folder))
        return replace(sample, mask=sample.mask or mask, target=sample.target or target) if mask or target else sample

    return listing.changed(samples=tuple(map(labelled, listing.samples)))


def unpaired(dataset: Dataset, kind: LabelKind) -> str | None:
    """For a data set in which no image has a mask or a target: a message, if a folder of those lies beside them."""
    if kind not in ("mask", "target") or not dataset:
        return None
    image = dataset.path(dataset.samples[0])
    beside = _counterparts(image.parent, dataset.root, MASKS if kind == "mask" else TARGETS)
    if not (other := next((path for path in beside if is_image(path.name)), None)):
        return None
    return (
        f"{dataset.source}: no {kind} has the name of an image. One is {relative(other, dataset.root)}, and an image "
        f"is {dataset.samples[0].name}. Give each its image's name, or list the pairs in a table."
    )


def _counterparts(folder: Path, root: Path, words: tuple[str, ...]) -> Iterator[Path]:
    """The files of masks/val, for the folder images/val."""
    for above in (folder, *folder.parents)[: len(folder.parts) - len(root.parts) + LEVELS_UP + 1]:
        if found := IMAGES.fullmatch(above.name.lower()):
            beside = {path.name.lower(): path for path in entries(above.parent)}
            for word in words:
                if other := beside.get(f"{found[1]}{word}{found[2]}"):
                    yield from entries(other / folder.relative_to(above))


def _plain(stem: str) -> str:
    return ENDING.sub("", stem.lower())
