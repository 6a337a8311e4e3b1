"""Splits that are given as lists of names, such as VOC's ImageSets/Main/val.txt."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from octavo.config.reading import read_text
from octavo.datasets.dataset import Listing, Record
from octavo.datasets.files import Split, entries, is_image, split_named

HOMES = ("ImageSets/Main", "ImageSets", "splits", ".")
FOR_MASKS = "ImageSets/Segmentation"
SCORED_FIRST: tuple[Split, ...] = ("val", "test", "train")


def apply(listing: Listing, root: Path) -> Listing:
    """Gives their splits to samples that have none.

    VOC lists its boxes and its masks apart. An image is scored if either list says so, by that list's labels alone.
    """
    if any(sample.split for sample in listing.samples):
        return listing
    stems = {_stem(sample.name) for sample in listing.samples}
    if len(stems) < max(len(listing.samples), 2):  # a bare name could mean several images
        return listing
    tops = [root / folder for folder in list(PurePosixPath(listing.samples[0].name).parents)[::-1]]
    tops += [root.parent] if root.name.lower() == "jpegimages" else []
    nothing: dict[str, Split] = {}
    main = next(filter(None, (_listed(top / home, stems) for top in tops for home in HOMES)), nothing)
    for_masks = next(filter(None, (_listed(top / FOR_MASKS, stems) for top in tops)), main)
    main = main or for_masks
    named = {*main.values(), *for_masks.values()}
    if not named - {"train"}:
        return listing
    # Where only the images to score on are listed, the others calibrate.
    unlisted: Split | None = None if "train" in named else "train"

    def placed(sample: Record) -> Record:
        by_main, by_masks = main.get(_stem(sample.name)), for_masks.get(_stem(sample.name))
        split = next((split for split in SCORED_FIRST if split in (by_main, by_masks)), unlisted)
        if split in ("val", "test") and by_main != by_masks:
            sample = replace(sample, mask=None) if by_main == split else sample.only("mask")
        return replace(sample, split=split)

    return listing.changed(samples=tuple(map(placed, listing.samples)))


def _listed(folder: Path, stems: set[str]) -> dict[str, Split]:
    """Each listed image's split, by its stem. A file counts only if most of its lines name an image."""
    lists: dict[str, set[str]] = {}
    for file in entries(folder):
        name = "trainval" if file.stem.lower() == "trainval" else split_named(file.stem)
        if name and file.suffix.lower() == ".txt" and file.is_file():
            lines = [line.strip(' \t,;"') for line in read_text(file).splitlines()]
            named = [_stem(line) if _stem(line) in stems else _stem(line.split()[0]) for line in lines if line.strip()]
            if sum(stem in stems for stem in named) >= min(len(named), len(stems)) / 2:
                lists[name] = stems.intersection(named)
    found: dict[str, Split] = dict.fromkeys(lists.get("trainval", ()), "train")
    for split in reversed(SCORED_FIRST):
        found |= dict.fromkeys(lists.get(split, ()), split)
    return found


def _stem(name: str) -> str:
    last = re.split(r"[/\\]", name)[-1]
    return (last.rpartition(".")[0] if is_image(last) else last).casefold()
