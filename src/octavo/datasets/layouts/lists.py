"""Label lists: a row an image, with its class, its text, its tags, or the picture that labels it.

Only the task can say which of those a row means, so each is kept where the rows can be read that way.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Listing, Mask, Record
from octavo.datasets.files import entries, find_listed, is_image, relative, split_named
from octavo.datasets.labels.names import names_near
from octavo.datasets.layouts import folders, tables, tags, yolo
from octavo.datasets.layouts.tables import MENTION, Row, Table, spelling

SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
MOST_CLASSES = 1001  # larger numbers that hardly repeat are texts, such as a meter's readings


@dataclass(frozen=True)
class Entry:
    """An image of a list. `label` is its class in one spelling, and `cells` is what all its rows say."""

    sample: Record
    label: str | None
    cells: tuple[str, ...]


@dataclass(frozen=True)
class LabelList:
    """`titles` name the columns that hold labels. `fault` says why the rows give no one class to each image."""

    path: Path
    entries: list[Entry]
    titles: tuple[str, ...] = ()
    fault: str | None = None


def find(folder: Path, names: list[str]) -> Listing | None:
    """Lists in the folder, in the one that wraps its images, or in each split's; or else beside the folder."""
    tops = sorted({name.partition("/")[0] for name in names})
    inside = _lists_in([folder, *([folder / tops[0]] if len(tops) == 1 else [])])
    inside = inside or _lists_in([folder / top for top in tops if split_named(top)])
    # A list beside the folder counts only if it says where its images are: a bare name could mean any folder's.
    lists = [_read(path, folder) for path in inside or _lists_in([folder.parent], f"{folder.name}/")]
    lists = [replace(one, entries=[e for e in one.entries if not e.sample.name.startswith("../")]) for one in lists]
    if not any(entry.cells or entry.sample.mask for one in lists for entry in one.entries):
        return None
    listing = _listing(_joined([one for one in lists if one.entries], folder))
    listed = {file.name: sample for sample in listing.samples for file in (sample, sample.mask) if file}
    if len(listed) < len(names) / 2 and not (listing.numbered or listing.fault):
        return None  # more likely notes on a few images than their classes
    if listing.fault and len((by_folder := folders.read(folder, names)).classes) > 1:  # class folders stand alone
        samples = (replace(listed.get(s.name, s), label=s.label, split=s.split) for s in by_folder.samples)
        return listing.changed(samples=tuple(samples), classes=by_folder.classes, numbered=by_folder.numbered)
    # The others still serve where no label is needed.
    return listing.changed(samples=listing.samples + tuple(Record(name) for name in names if name not in listed))


def read(path: Path) -> Listing:
    listing = _listing(_read(path, path.parent))
    if listing.fault or any(sample.labelled for sample in listing.samples):
        return listing
    return yolo.find(path.parent, [sample.name for sample in listing.samples]) or listing


def _lists_in(homes: list[Path], mentioning: str = "") -> list[Path]:
    return [path for home in homes for path in entries(home) if _is_label_list(path, mentioning)]


def _is_label_list(path: Path, mentioning: str = "") -> bool:
    """Most of its first lines name an image, and it isn't a table of predictions."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        # Without its zero bytes UTF-16 is recognised too, so that reading it can say what is wrong.
        head = file.read(4096).replace(b"\0", b"").replace(b"\\", b"/").decode(errors="replace")
    lines = [line for _, line in tables.numbered_lines(head) if line.strip(",;\t ")]
    mentions = [line for line in lines if MENTION.match(line) and mentioning in line]
    return bool(mentions) and len(mentions) >= (len(lines) - 2) / 2 and "prediction" not in lines[0].lower().split(",")


def _joined(lists: list[LabelList], folder: Path) -> LabelList:
    """Several lists make one data set where each is a split's."""
    if len(lists) == 1:
        return lists[0]
    splits = [split_named(one.path.stem, within=True) or split_named(one.path.parent.name) for one in lists]
    if None in splits or len(set(splits)) < len(splits) or len({one.titles for one in lists if one.titles}) > 1:
        named = ", ".join(relative(one.path, folder) for one in lists)
        raise OctavoError(f"data: {folder} has several label lists: {named}. Give one as the data.")
    placed = [
        replace(entry, sample=replace(entry.sample, split=split))
        for one, split in zip(lists, splits, strict=True)
        for entry in one.entries
    ]
    titles, fault = max(one.titles for one in lists), next(filter(None, (one.fault for one in lists)), None)
    return LabelList(lists[0].path, placed, titles, fault)


def _listing(found: LabelList) -> Listing:
    listed = names_near([found.path.parent])
    splits, _ = folders.find_splits([entry.sample.name.split("/") for entry in found.entries])
    try:
        tag_classes, own_tags = tags.read([entry.cells for entry in found.entries], found.titles, listed)
    except OctavoError as error:
        raise OctavoError(f"{found.path}: {error}") from None
    samples = [
        replace(entry.sample, split=entry.sample.split or split, tags=own)
        for entry, split, own in zip(found.entries, splits, own_tags, strict=True)
    ]
    if found.titles and tag_classes and all(own and len(own) == 1 for own in own_tags):  # one-hot rows are classes
        samples = [replace(sample.only(), label=(sample.tags or ())[0]) for sample in samples]
        return Listing(samples=tuple(samples), classes=tag_classes.names, numbered=tag_classes.numbered)
    listing = folders.with_labels(samples, [None if found.fault else entry.label for entry in found.entries], listed)
    texts = [sample.text for sample in samples if sample.text is not None]
    are_texts = bool(texts) and not (listing.numbered and (listing.classes or _count_classes(texts)))
    return listing.changed(tag_classes=tag_classes, fault=found.fault, texts=are_texts)


def _count_classes(numbers: list[str]) -> bool:
    """Whether numbers look like those of classes, and not like digits that a model should read."""
    if any(re.fullmatch(r"0\d+", number) for number in numbers):
        return False
    largest = max((int(number) for number in numbers if number.isdecimal()), default=0)
    return len(set(numbers)) < len(numbers) / 2 or largest <= MOST_CLASSES


def _read(path: Path, root: Path) -> LabelList:
    table = tables.read(path)
    samples, columns = _samples(table, root), table.label_columns()
    if not columns:
        return LabelList(path, [Entry(sample, None, ()) for sample in dict.fromkeys(samples)])
    texts, fault = table.texts(columns), None
    if any(texts) and all(is_image(text) for text in texts if text):
        return LabelList(path, _with_pictures(samples, texts, table, root))
    labels: list[str | None] = [None] * len(samples)
    if ambiguous := len(columns) > 1 and not table.is_ragged():
        fault = f'{path}: {len(columns)} columns could hold the class. Add a header that calls the right one "label".'
    else:
        try:
            labels = _tidy(path, table.rows, [", ".join(filter(None, map(row.cell, columns))) for row in table.rows])
        except OctavoError as error:
            fault = str(error)
    found: dict[str, Entry] = {}
    for row, sample, label, text in zip(table.rows, samples, labels, texts, strict=True):
        cells = tuple(map(row.cell, columns)) if len(columns) > 1 else (text,)
        earlier = found.setdefault(sample.name, Entry(replace(sample, text=text), label, cells))
        if (earlier.label or earlier.cells) != (label or cells):  # only tags may have a row each
            before, now, ambiguous = earlier.label or earlier.cells[0], label or text, True
            fault = fault or f'{path}, line {row.number}: "{row.image}" is listed as {before} and as {now}. Keep one.'
            found[sample.name] = Entry(sample, None, earlier.cells + cells)
    kept = [replace(entry, sample=entry.sample.only()) if ambiguous else entry for entry in found.values()]
    titles = tuple(table.header[column] for column in columns if table.title(column))
    return LabelList(path, kept, titles if len(titles) > 1 else (), fault)


def _samples(table: Table, root: Path) -> list[Record]:
    """One for each row, with its split but without labels."""
    rows, column = table.rows, table.split_column()
    places = find_listed([row.image for row in rows], table.path)
    if not any(places):
        raise OctavoError(
            f'{table.path}, line {rows[0].number}: no image "{rows[0].image}", nor any other that it lists. '
            "Paths start at the list's own folder."
        )
    names = [relative(place or table.path.parent / row.image, root) for row, place in zip(rows, places, strict=True)]
    splits = [None if column is None else split_named(row.cell(column)) for row in rows]
    return [Record(name, split=split) for name, split in zip(names, splits, strict=True)]


def _with_pictures(samples: list[Record], names: list[str], table: Table, root: Path) -> list[Entry]:
    """Each row's second picture is its mask or its target, whichever the task scores."""
    found = []
    for row, sample, name, place in zip(table.rows, samples, names, find_listed(names, table.path), strict=True):
        if name and not (place and place.is_file()):
            raise OctavoError(f'{table.path}, line {row.number}: no picture "{name}". Mend or remove the row.')
        picture = Mask(relative(place, root)) if name and place else None
        found.append(Entry(replace(sample, mask=picture, target=picture), None, ()))
    return found


def _tidy(path: Path, rows: list[Row], written: list[str]) -> list[str | None]:
    """One spelling for each class. A word among numbers is a slip, unless the data set lists it as a class."""
    labels = [spelling(label) for label in written]
    numbers = sum(label.isdecimal() for label in labels) > len(labels) / 2
    listed = names_near([path.parent]) if numbers else ()
    for row, label in zip(rows, labels, strict=True):
        if not label.isdecimal() and label not in listed and (numbers or re.fullmatch(r"[-+\d.,\s]*", label)):
            expected = "a class number from 0 up, as in other rows" if numbers else "a class name or number"
            raise OctavoError(
                f'{path}, line {row.number}: expected {expected}, received "{label}". '
                "Mend the row or, if that is a class, list all classes in a classes.txt beside it."
            )
    # Single letters keep their case, which is what tells them apart in a set of characters.
    keys = {label: label.casefold().rstrip(".") if len(label) > 1 else label for label in labels}
    usual = {keys[label]: label for label, _ in reversed(Counter(labels).most_common())}
    return [usual[keys[label]] for label in labels]
