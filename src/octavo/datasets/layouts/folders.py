"""A folder a class, perhaps under train/ and val/; names that start with a synset; or no labels at all."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from octavo.datasets.dataset import ClassList, Listing, Record
from octavo.datasets.files import Split, printable, split_named
from octavo.datasets.labels.names import SYNSET, names_near

NOT_CLASSES = {"images", "imgs", "img", "data", "jpegimages"}


def read(folder: Path, names: list[str]) -> Listing:
    paths = [name.split("/") for name in names]
    splits, depth = find_splits(paths)
    labels: list[str | None] = [None] * len(paths)
    for split in set(splits):
        members = [index for index, found in enumerate(splits) if found == split]
        inner = [paths[index][depth:] if split else paths[index] for index in members]
        level = _shared_depth(inner)
        for index, parts in zip(members, inner, strict=True):
            labels[index] = (label := _label(parts, level)) and printable(label)
    samples = [Record(name, split=split) for name, split in zip(names, splits, strict=True)]
    wrapper = folder.joinpath(*paths[0][: _shared_depth(paths)]) if paths else folder
    return with_labels(samples, labels, names_near([folder, wrapper]))


def find_splits(paths: Sequence[list[str]]) -> tuple[list[Split | None], int]:
    """Each path's split, and the depth below the splits' folders. A class may be called "train" too."""
    depth = _shared_depth(paths)
    found = {top: split_named(top) for top in {parts[depth] for parts in paths if len(parts) > depth + 1}}
    if len(set(found.values()) - {None}) < 2:
        return [None] * len(paths), 0
    return [found[parts[depth]] if len(parts) > depth + 1 else None for parts in paths], depth + 1


def with_labels(samples: Sequence[Record], labels: Sequence[str | None], listed: tuple[str, ...]) -> Listing:
    """Turns labels as they were written into numbers. `listed` are the class names that the data set keeps."""
    position, classes = number({label for label in labels if label is not None}, listed)
    labelled = (
        sample if label is None else replace(sample, label=position[label])
        for sample, label in zip(samples, labels, strict=True)
    )
    return Listing(samples=tuple(labelled), classes=classes.names, numbered=classes.numbered)


def number(written: Collection[str], listed: tuple[str, ...]) -> tuple[dict[str, int], ClassList]:
    """The number of each class: its place in `listed`, or the number that it spells, or else its place when sorted."""
    position = {name.split(" ")[0]: index for index, name in enumerate(listed)}
    position.update({name: index for index, name in enumerate(listed)})
    if written and all(label in position for label in written):
        return position, ClassList(names=listed)
    if written and all(label.isdecimal() for label in written):
        position = {label: int(label) for label in written}
        present = tuple(sorted(set(position.values())))
        return position, ClassList(names=listed) if present[-1] < len(listed) else ClassList(present=present)
    names = tuple(sorted(written))
    return {label: index for index, label in enumerate(names)}, ClassList(names=names, numbered=False)


def _shared_depth(paths: Sequence[list[str]]) -> int:
    """How many leading folders all the paths share."""
    depth = 0
    while paths and all(len(parts) > depth + 1 and parts[depth] == paths[0][depth] for parts in paths):
        depth += 1
    return depth


def _label(parts: list[str], level: int) -> str | None:
    """The folder at which the paths part ways; where there is none, a synset in the name, or the one folder above."""
    if len(parts) > level + 1:
        return parts[level]
    if synset := SYNSET.match(parts[-1]):
        return synset[0].lower()
    above = parts[level - 1] if level else None
    return None if not above or above.lower() in NOT_CLASSES or split_named(above) else above
