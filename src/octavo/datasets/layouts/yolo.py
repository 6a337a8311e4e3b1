"""YOLO's layout: a text file an image, in labels/ or beside it, with a line "class x y width height" an object."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from octavo.config.reading import read_text, read_yaml
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Box, Listing, Record
from octavo.datasets.files import SPLITS, images_under, relative
from octavo.datasets.layouts.folders import find_splits
from octavo.datasets.names import names_near, read_names

log = logging.getLogger(__name__)

SLACK = 1.5  # a box may reach a little outside its image, but a larger number is in pixels


def find(folder: Path, names: list[str]) -> Listing | None:
    mirrored = [_in_labels_folder(folder, name) for name in names] if "images" in f"{folder}/{names[0]}".lower() else []
    files = mirrored if any(file.is_file() for file in mirrored) else _beside(folder, names)
    if not files:
        return None
    splits, _ = find_splits([name.split("/") for name in names])
    samples = (Record(n, boxes=_boxes(file), split=split) for n, file, split in zip(names, files, splits, strict=True))
    classes = names_near([files[0].parent, *list(files[0].parents)[1:3]])
    return Listing(samples=tuple(samples), classes=classes, numbered=True)


def read(path: Path) -> Listing:
    """A data set's YAML file, with `train`, `val` and `names`."""
    settings = read_yaml(path)
    samples: list[Record] = []
    for split in SPLITS:
        entry = settings.get(split) or []
        for place in entry if isinstance(entry, list) else [entry]:
            names = _images_at(path, str(settings.get("path") or "."), str(place))
            if not names and split == "val":
                raise OctavoError(f'{path}: val: there are no images at "{place}". Mend the path.')
            if not names:
                log.warning('%s: %s: there are no images at "%s".', path, split, place)
            found = find(path.parent, names) if names else None
            samples += [replace(sample, split=split) for sample in (found.samples if found else map(Record, names))]
    if not samples:
        raise OctavoError(f'{path}: expected "train" or "val" to name a folder of images, as in YOLO\'s data.yaml.')
    return Listing(samples=tuple(samples), classes=read_names(path) if "names" in settings else (), numbered=True)


def _images_at(file: Path, root: str, place: str) -> list[str]:
    """Exports often keep the paths of the machine that made them, so the file's own folder is tried too."""
    for path in (file.parent / root / place, file.parent / place, file.parent / place.removeprefix("../")):
        if path.is_dir():
            return [f"{relative(path, file.parent)}/{name}" for name in images_under(path)]
        if path.is_file():
            return [relative(path.parent / line.strip(), file.parent) for line in read_text(path).splitlines() if line]
    return []


def _in_labels_folder(folder: Path, name: str) -> Path:
    path = re.sub(r"(.*)/(?:jpeg)?images/", r"\1/labels/", (folder / name).as_posix(), count=1, flags=re.IGNORECASE)
    return Path(path).with_suffix(".txt" if "/labels/" in path else ".none")


def _beside(folder: Path, names: list[str]) -> list[Path]:
    """Text files beside the images are labels if they hold numbers, and not captions or notes."""
    stems = (f"{folder}/{name.rpartition('.')[0]}.txt" for name in names[:: len(names) // 500 + 1])
    texts = [Path(stem).read_bytes().strip(b"\xef\xbb\xbf \r\n") for stem in stems if Path(stem).is_file()]
    if any(re.match(rb"\d+(\.0*)?([\s,;]+[-\d.,e]+){4}", text) for text in texts):
        return [(folder / name).with_suffix(".txt") for name in names]
    return []


def _boxes(file: Path) -> tuple[Box, ...]:
    """An empty or missing file means no objects."""
    lines = read_text(file).splitlines() if file.is_file() else []
    return tuple(_box(line, file, n) for n, line in enumerate(lines, 1) if line.strip(",;\t ") and line[0] != "#")


def _box(line: str, file: Path, number: int) -> Box:
    try:
        label, *values = map(float, re.split(r"[\s,;]+", line.strip(",;\t ")))
    except ValueError:
        label, values = -1, []
    decimal_commas = re.search(r"\d,\d", line) and re.search(r"[\s;]", line.strip())
    if label < 0 or not label.is_integer() or len(values) < 4 or decimal_commas:
        raise OctavoError(f'{file}, line {number}: expected numbers such as "0 0.5 0.5 0.2 0.3", received {line!r}.')
    if len(values) > 5 and len(values) % 2 == 0:  # an outline, whose box is its extent
        left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    x, y, width, height = values[:4]
    if not all(abs(value) <= SLACK for value in values[:4]):
        raise OctavoError(
            f"{file}, line {number}: expected coordinates from 0 to 1, received {line!r}. "
            "Divide them by the image's width and height."
        )
    return Box(int(label), x - width / 2, y - height / 2, width, height)
