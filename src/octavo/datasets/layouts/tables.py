"""The rows and columns of a label list, however it was saved."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from octavo.config.reading import read_text
from octavo.core.errors import OctavoError
from octavo.datasets.files import IMAGE_SUFFIXES, is_image

log = logging.getLogger(__name__)

_IMAGE = rf".*(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
MENTION = re.compile(rf"{_IMAGE}(?![\w.])", re.IGNORECASE | re.DOTALL)
SPACED = re.compile(rf"""\s*["']?({_IMAGE})["']?\s+(.*)|\s*(\d+|n\d{{8}})\s+["']?({_IMAGE})["']?\s*""", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"(true)?(label|class|category|target|synset|wnid|truth|y)(s|es|id|index|idx|name)?")
TEXT_COLUMN = re.compile(r"(text|transcription|word|tag)s?")
SPLIT_COLUMNS = ("split", "set", "subset")
QUOTED = r'"((?:[^"]|"")*)"'
QUOTED_CELL = re.compile(rf"(?<![^,;|\t\n]) *{QUOTED} *(?![^,;|\t\n])")


@dataclass(frozen=True)
class Row:
    """A line that names an image. That cell is blank in `cells`."""

    number: int
    line: str
    image: str
    image_column: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    rows: list[Row]

    def title(self, column: int) -> str | None:
        """A column's title in lower case, without punctuation. None where the header doesn't reach it."""
        return _key(self.header[column]) if column < len(self.header) and len(self.header) > 1 else None

    def split_column(self) -> int | None:
        return next((column for column in range(len(self.header)) if self.title(column) in SPLIT_COLUMNS), None)

    def label_columns(self) -> list[int]:
        """The one whose title says so, or else all that hold something, but for a split and a row's own number."""
        used = sorted({index for row in self.rows for index, cell in enumerate(row.cells) if cell})
        used = [column for column in used if self.title(column) not in SPLIT_COLUMNS]
        used = [column for column in used if self.title(column) != ""] or used
        if len(used) > 2 and all(row.cell(column) in ("0", "1") for row in self.rows for column in used):
            return used  # a column for each class, of which one may be called "text"
        called = [at for words in (LABEL_COLUMN, TEXT_COLUMN) for at in used if words.fullmatch(self.title(at) or "")]
        return called[:1] or used

    def is_ragged(self) -> bool:
        """Whether rows differ in length, as they do where a label holds the separator without quotes."""
        return len({sum(map(bool, row.cells)) for row in self.rows}) > 1

    def texts(self, columns: list[int]) -> list[str]:
        """What each row has in those columns, as it was typed. The last column runs to the end of the line."""
        first, between = columns[0], re.escape(self.separator)
        later = [self.title(column) for column in range(columns[-1] + 1, len(self.header))]
        if self.separator == " " or any(later) or any(row.image_column > first for row in self.rows):
            return [self.separator.join(filter(None, map(row.cell, columns))) for row in self.rows]
        before = re.compile(rf"(?: *{QUOTED} *{between}|[^{between}]*{between}){{{first}}}")
        texts = [row.line[found.end() :] if (found := before.match(row.line)) else "" for row in self.rows]
        if len({len(row.cells) for row in self.rows}) == 1:  # a spreadsheet pads its rows to one length
            texts = [text.rstrip(f"{self.separator} ") for text in texts]
        texts = [text.replace("\N{NO-BREAK SPACE}", " ").strip() for text in texts]
        # Between tabs, quotes belong to the text, unless they are needed or stand around every text.
        always = self.separator != "\t" or all(re.fullmatch(QUOTED, text) for text in texts if text)
        return [_unquoted(text) if always or re.search('""|[\t\n]', text) else text for text in texts]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """A quoted cell may hold a line break. One that would swallow an image's name is a stray quote in a text."""
    text = re.sub(r"\r\n?", "\n", text)
    inside: set[int] = set()
    at = 0
    while cell := QUOTED_CELL.search(text, at):
        is_stray = "\n" in cell[1] and any(map(MENTION.match, cell[1].split("\n")))
        inside.update(() if is_stray else (cell.start() + n for n, letter in enumerate(cell[0]) if letter == "\n"))
        at = cell.start(1) if is_stray else cell.end()
    number, start = 1, 0
    for end in (found.start() for found in re.finditer(r"\n|\Z", text) if found.start() not in inside):
        yield number, text[start:end]
        number, start = number + 1 + text.count("\n", start, end), end + 1


def read(path: Path) -> Table:
    lines = [(n, line) for n, line in numbered_lines(read_text(path)) if line.strip(',;|\t" ')]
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
            at = cells.index(image)
            rows.append(Row(number, line, image, at, [*cells[:at], "", *cells[at + 1 :]]))
        elif MENTION.match(line) and rows:
            raise OctavoError(f"{path}, line {number}: expected the same separator as above, received {line!r}.")
        elif not rows:
            if len(cells) != len(header) or sum(map(bool, cells)) >= sum(map(bool, header)):  # not a row of units
                header = cells
        elif list(map(_key, cells)) != list(map(_key, header)):
            log.warning("%s, line %d names no image, and is left out: %r", path, number, line[:60])
    if not rows:
        raise OctavoError(f"{path}: expected commas, semicolons, tabs or spaces between columns: {probes[0]!r}.")
    table = Table(path, separator, header, rows)
    return _with_flags_apart(table) if separator == " " else table


def _with_flags_apart(table: Table) -> Table:
    """Spaces part a row only once, since a label may hold more. But flags under a header of names are columns."""
    flags = [row.cell(1).split() for row in table.rows]
    count = len(flags[0])
    fit = all(len(own) == count and set(own) <= {"0", "1", "-1"} for own in flags)
    if not fit or count < 2 or len(table.header) - count not in (0, 1):
        return table
    rows = [replace(row, cells=["", *own]) for row, own in zip(table.rows, flags, strict=True)]
    return replace(table, header=["", *table.header[-count:]], rows=rows)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        match = SPACED.fullmatch(line.strip())
        cells = [cell for cell in match.groups() if cell] if match else [line] if is_image(line.strip()) else []
        cells = cells or line.split()
    else:
        cells = next(csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True))
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", cell.strip()) for cell in cells]


def spelling(label: str) -> str:
    """Spreadsheets write the number 3 as "3.0", "3,00" or "3E+00"."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    whole = re.fullmatch(r"\+?\d+[.,]0*|\+\d+|\d(\.\d+)?[eE]\+0\d", label)
    return f"{float(label.replace(',', '.')):.12g}" if whole else label


def _unquoted(text: str) -> str:
    return found[1].replace('""', '"').strip() if (found := re.fullmatch(QUOTED, text)) else text


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())
