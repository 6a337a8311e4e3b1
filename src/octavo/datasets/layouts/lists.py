"""Label lists: a row an image, with its class as a name or a number."""

import csv
import logging
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from octavo.config.reading import read_text
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Listing, Record, Split
from octavo.datasets.files import IMAGE_SUFFIXES, entries, find_listed, is_image, relative, split_named
from octavo.datasets.labels.names import names_near
from octavo.datasets.layouts import folders, yolo

log = logging.getLogger(__name__)

SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
_IMAGE = rf".*(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
MENTION = re.compile(rf"{_IMAGE}(?![\w.])", re.IGNORECASE)
SPACED = re.compile(rf"""\s*["']?({_IMAGE})["']?\s+(.*)|\s*(\d+|n\d{{8}})\s+["']?({_IMAGE})["']?\s*""", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"(true)?(label|class|category|target|synset|wnid|truth|y)(s|es|id|index|idx|name)?")
SPLIT_COLUMNS = ("split", "set", "subset")


@dataclass(frozen=True)
class Row:
    line: int
    image: str
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


def find(folder: Path, names: list[str]) -> Listing | None:
    """Lists in the folder, or in the one that wraps its images, or beside it."""
    wrapper = folder / names[0].partition("/")[0]
    homes = [folder, *([wrapper] if all(name.startswith(f"{wrapper.name}/") for name in names) else [])]
    inside = [path for home in homes for path in entries(home) if _is_label_list(path)]
    # A list beside the folder counts only if it says where its images are: a bare name could mean any folder's.
    beside = [path for path in entries(folder.parent) if not inside and _is_label_list(path, f"{folder.name}/")]
    found = {}
    for path in inside or beside:
        rows = [(sample, label) for sample, label in _labelled(path, folder) if not sample.name.startswith("../")]
        if rows:
            found[path] = rows
    splits = [split_named(path.stem, within=True) for path in found]
    if len(found) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise OctavoError(
            f"data: {folder} has several label lists: {', '.join(path.name for path in found)}. Give one as the data."
        )
    pairs = [
        (Record(sample.name, split=split if len(found) > 1 else sample.split), label)
        for split, rows in zip(splits, found.values(), strict=True)
        for sample, label in rows
    ]
    if not any(label is not None for _, label in pairs):
        return None
    listing, listed = _listing(pairs, next(iter(found))), {sample.name for sample, _ in pairs}
    if len(listed) < len(names) / 2 and not listing.numbered:
        return None  # more likely notes on a few images than their classes
    # The others still serve where no label is needed.
    others = tuple(Record(name) for name in names if name not in listed)
    return listing.model_copy(update={"samples": listing.samples + others})


def read(path: Path) -> Listing:
    pairs = _labelled(path, path.parent)
    if all(label is None for _, label in pairs):
        return yolo.find(path.parent, [sample.name for sample, _ in pairs]) or _listing(pairs, path)
    return _listing(pairs, path)


def _listing(pairs: list[tuple[Record, str | None]], path: Path) -> Listing:
    samples = [sample for sample, _ in pairs]
    splits, _ = folders.find_splits([sample.name.split("/") for sample in samples])
    samples = [Record(sample.name, split=sample.split or split) for sample, split in zip(samples, splits, strict=True)]
    return folders.with_labels(samples, [pair[1] for pair in pairs], names_near([path.parent]))


def _is_label_list(path: Path, mentioning: str = "") -> bool:
    """Most of its first lines name an image, and it isn't a table of predictions."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        # Without its zero bytes UTF-16 is recognised too, so that reading it can say what is wrong.
        head = file.read(4096).replace(b"\0", b"").replace(b"\\", b"/").decode(errors="replace")
    lines = [line for line in head.splitlines() if line.strip(",;\t ")]
    mentions = [line for line in lines if MENTION.match(line) and mentioning in line]
    return bool(mentions) and len(mentions) >= (len(lines) - 2) / 2 and "prediction" not in lines[0].lower().split(",")


def _labelled(path: Path, root: Path) -> list[tuple[Record, str | None]]:
    header, rows = _table(path)
    labels = _labels(path, header, rows)
    column = next((index for index, name in enumerate(header) if name in SPLIT_COLUMNS), None)
    places = find_listed([row.image for row in rows], path)
    if not any(places):
        raise OctavoError(
            f'{path}, line {rows[0].line}: no image "{rows[0].image}", nor any other that it lists. '
            "Paths start at the list's own folder."
        )
    pairs: dict[str, tuple[Record, str | None]] = {}
    for row, label, place in zip(rows, labels, places, strict=True):
        name = relative(place or path.parent / row.image, root)
        split: Split | None = None if column is None else split_named(row.cell(column))
        if pairs.setdefault(name, (Record(name, split=split), label))[1] != label:
            raise OctavoError(
                f'{path}, line {row.line}: "{row.image}" is listed as {pairs[name][1]} and as {label}. Keep one.'
            )
    return list(pairs.values())


def _table(path: Path) -> tuple[list[str], list[Row]]:
    """The header, if any, and the rows that name an image. Each row's own image cell is blanked."""
    lines = [(n, line) for n, line in enumerate(read_text(path).splitlines(), 1) if line.strip(',;|\t" ')]
    lines = [(n, line) for n, line in lines if not line.lstrip().startswith("#")]
    probes = [line for _, line in lines if MENTION.match(line)][:200]
    if not probes:
        raise OctavoError(f'{path}: expected rows such as "cat/1.jpg, 0", but no line names an image file.')

    def fit(separator: str) -> int:
        return sum(len(cells) > 1 and any(map(is_image, cells)) for cells in (_cells(p, separator) for p in probes))

    separator = max("\t;,| ", key=fit)
    separator = separator if fit(separator) > len(probes) / 2 else "\t"
    header: list[str] = []
    rows: list[Row] = []
    for number, line in lines:
        cells = _cells(line, separator)
        if image := next(filter(is_image, cells), None):
            rows.append(Row(number, image, ["" if cell == image else cell for cell in cells]))
        elif MENTION.match(line) and rows:
            raise OctavoError(f"{path}, line {number}: expected the same separator as above, received {line!r}.")
        elif not rows:
            header = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        elif [re.sub(r"[\W_]", "", cell.lower()) for cell in cells] != header:
            log.warning("%s, line %d names no image, and is left out: %r", path, number, line[:60])
    if not rows:
        raise OctavoError(f"{path}: expected commas, semicolons, tabs or spaces between columns: {probes[0]!r}.")
    return header, rows


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        match = SPACED.fullmatch(line)
        cells = [cell for cell in match.groups() if cell] if match else [line] if is_image(line.strip()) else []
        cells = cells or line.split()
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", cell.strip()) for cell in cells]


def _labels(path: Path, header: list[str], rows: list[Row]) -> list[str | None]:
    used = sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})
    named = {index: header[index] for index in used if index < len(header) and len(header) > 1}
    if len(used) > 1 and named:
        used = [index for index in used if LABEL_COLUMN.fullmatch(named.get(index, ""))][:1] or [
            index for index in used if named.get(index, "?") not in ("", *SPLIT_COLUMNS)
        ]
    if not used:
        return [None] * len(rows)
    # An unquoted name may hold the separator, as "tench, Tinca tinca" does: then rows differ in length.
    if len(used) > 1 and len({sum(map(bool, row.cells)) for row in rows}) == 1:
        raise OctavoError(
            f'{path}: {len(used)} columns could hold the class. Add a header that calls the right one "label".'
        )
    return _tidy(path, rows, [", ".join(filter(None, (row.cell(index) for index in used))) for row in rows])


def _tidy(path: Path, rows: list[Row], written: list[str]) -> list[str | None]:
    """One spelling for each class. A word among numbers is a slip, unless the data set lists it as a class."""
    labels = [_spelling(label) for label in written]
    numbers = sum(label.isdecimal() for label in labels) > len(labels) / 2
    listed = names_near([path.parent]) if numbers else ()
    for row, label in zip(rows, labels, strict=True):
        if not label.isdecimal() and label not in listed and (numbers or re.fullmatch(r"[-+\d.,\s]*", label)):
            expected = "a class number from 0 up, as in other rows" if numbers else "a class name or number"
            raise OctavoError(
                f'{path}, line {row.line}: expected {expected}, received "{label}". '
                "Mend the row or, if that is a class, list all classes in a classes.txt beside it."
            )
    # Single letters keep their case, which is what tells them apart in a set of characters.
    keys = {label: label.casefold().rstrip(".") if len(label) > 1 else label for label in labels}
    usual = {keys[label]: label for label, _ in reversed(Counter(labels).most_common())}
    return [usual[keys[label]] for label in labels]


def _spelling(label: str) -> str:
    """Spreadsheets write the number 3 as "3.0", "3,00" or "3E+00"."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    whole = re.fullmatch(r"\+?\d+[.,]0*|\+\d+|\d(\.\d+)?[eE]\+0\d", label)
    return f"{float(label.replace(',', '.')):.12g}" if whole else label
