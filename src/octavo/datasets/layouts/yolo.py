"""YOLO's layout: a text file an image, in labels/ or beside it, with a line for each object.

A line is "class x y width height", perhaps followed by keypoints, or else the class and the points of an outline.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from octavo.config.reading import read_text, read_yaml
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import AREA_OF_A_BOX, Box, Keypoints, Listing, Outline, Record
from octavo.datasets.files import SPLITS, Split, entries, find_listed, images_under, is_image, relative
from octavo.datasets.labels.names import names_near, read_names
from octavo.datasets.layouts.folders import find_splits

log = logging.getLogger(__name__)

SLACK = 1.5  # a box may reach a little outside its image, but a larger number is in pixels


def find(folder: Path, names: list[str]) -> Listing | None:
    mirrored = [_in_labels_folder(folder, name) for name in names] if "images" in f"{folder}/{names[0]}".lower() else []
    files = mirrored if any(file.is_file() for file in mirrored) else _beside(folder, names)
    if not files:
        return None
    splits, _ = find_splits([name.split("/") for name in names])
    near, lines = [files[0].parent, *list(files[0].parents)[1:4]], list(map(_lines, files))
    columns = _keypoint_columns(near, [line for each in lines for line in each])
    samples = [_record(name, own, columns, split) for name, own, split in zip(names, lines, splits, strict=True)]
    if any(sample.outlines for sample in samples):  # an image without objects is labelled too
        samples = [replace(sample, outlines=sample.outlines or (None,) * len(sample.boxes or ())) for sample in samples]
    return Listing(samples=tuple(samples), classes=names_near(near[:3]), numbered=True, box_form="cxcywh")


def find_listed_splits(folder: Path, names: list[str]) -> Listing | None:
    """Where the folder's YAML file gives its splits as lists of images, the folders don't show them."""
    for path, settings in _settings_in([folder]):
        places = [settings.get(split) for split in SPLITS]
        if any(str(place).lower().endswith(".txt") for entry in places for place in _as_list(entry)):
            return read(path)
    return None


def read(path: Path) -> Listing:
    """A data set's YAML file, with `train`, `val` and `names`."""
    settings = read_yaml(path)
    samples: list[Record] = []
    for split in SPLITS:
        for place in _as_list(settings.get(split)):
            names = _images_at(path, str(settings.get("path") or "."), str(place))
            if not names and split == "val":
                raise OctavoError(f'{path}: val: there are no images at "{place}". Mend the path.')
            if not names:
                log.warning('%s: %s: there are no images at "%s".', path, split, place)
            found = find(path.parent, names) if names else None
            samples += [replace(sample, split=split) for sample in (found.samples if found else map(Record, names))]
    if not samples:
        raise OctavoError(f'{path}: expected "train" or "val" to name a folder of images, as in YOLO\'s data.yaml.')
    classes = read_names(path) if "names" in settings else ()
    return Listing(samples=tuple(samples), classes=classes, numbered=True, box_form="cxcywh")


def _images_at(file: Path, root: str, place: str) -> list[str]:
    """Exports often keep the paths of the machine that made them, so the file's own folder is tried too."""
    for path in (file.parent / root / place, file.parent / place, file.parent / place.removeprefix("../")):
        if path.is_dir():
            return [f"{relative(path, file.parent)}/{name}" for name in images_under(path)]
        if path.is_file():
            listed = [line.strip(' \t"') for line in read_text(path).splitlines() if is_image(line.strip(' \t"'))]
            places = zip(find_listed(listed, path), listed, strict=True)
            return [relative(found or path.parent / name, file.parent) for found, name in places]
    return []


def _as_list(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [entry] if entry else []


def _settings_in(folders: list[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in (path for folder in folders for path in entries(folder) if path.suffix.lower() in (".yaml", ".yml")):
        with suppress(OctavoError):  # it may be anything, and the labels stand without it
            yield path, read_yaml(path)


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


@dataclass(frozen=True)
class _Line:
    label: int
    values: list[float]
    where: str
    text: str


def _lines(file: Path) -> list[_Line]:
    """An empty or missing file means no objects."""
    lines = enumerate(read_text(file).splitlines() if file.is_file() else [], 1)
    return [_parse(line, f"{file}, line {number}") for number, line in lines if line.strip(",;\t ") and line[0] != "#"]


def _parse(line: str, where: str) -> _Line:
    try:
        label, *values = map(float, re.split(r"[\s,;]+", line.strip(",;\t ")))
    except ValueError:
        label, values = -1, []
    decimal_commas = re.search(r"\d,\d", line) and re.search(r"[\s;]", line.strip())
    if label < 0 or not label.is_integer() or len(values) < 4 or decimal_commas:
        raise OctavoError(f'{where}: expected numbers such as "0 0.5 0.5 0.2 0.3", received {line!r}.')
    return _Line(int(label), values, where, line)


def _keypoint_columns(near: list[Path], lines: list[_Line]) -> int:
    """How many numbers a keypoint has: 3 with its visibility, 2 without, and 0 where the lines hold no keypoints.

    Without a visibility, keypoints look like an outline, so only `kpt_shape` in the YAML file tells them.
    """
    lengths = {len(line.values) - 4 for line in lines}
    if len(lengths) != 1 or (length := lengths.pop()) < 2:
        return 0
    for _, settings in _settings_in(near):
        if settings.get("kpt_shape") in ([length / 2, 2], [length / 3, 3]):
            return int(settings["kpt_shape"][1])
    return 3 if length % 3 == 0 and all(set(line.values[6::3]) <= {0, 1, 2} for line in lines) else 0


def _record(name: str, lines: list[_Line], columns: int, split: Split | None) -> Record:
    if columns:
        keypoints = tuple(_keypoints(line, columns) for line in lines)
        return Record(name, None, tuple(_box(line, line.values) for line in lines), split, keypoints=keypoints)
    outlines = [Outline((1, 1), [v]) if len(v := line.values) > 5 and len(v) % 2 == 0 else None for line in lines]
    boxes = [_box(line, _extent(line.values) if on else line.values) for line, on in zip(lines, outlines, strict=True)]
    return Record(name, None, tuple(boxes), split, outlines=tuple(outlines) if any(outlines) else None)


def _keypoints(line: _Line, columns: int) -> Keypoints:
    points = [line.values[start : start + columns] for start in range(4, len(line.values), columns)]
    if columns == 2:  # a point that isn't labelled lies at 0 or below
        points = [[x, y, float(x > 0 or y > 0)] for x, y in points]
    return Keypoints([value for point in points for value in point], AREA_OF_A_BOX * line.values[2] * line.values[3])


def _extent(outline: list[float]) -> list[float]:
    left, top, right, bottom = min(outline[::2]), min(outline[1::2]), max(outline[::2]), max(outline[1::2])
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _box(line: _Line, values: list[float]) -> Box:
    x, y, width, height = values[:4]
    if not all(abs(value) <= SLACK for value in values[:4]):
        raise OctavoError(
            f"{line.where}: expected coordinates from 0 to 1, received {line.text!r}. "
            "Divide them by the image's width and height."
        )
    return Box(line.label, x - width / 2, y - height / 2, width, height)
