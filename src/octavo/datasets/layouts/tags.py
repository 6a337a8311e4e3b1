"""Several labels an image, as a list gives them: names or numbers in a row, or a column of 0 and 1 for each class."""

import re
from collections import Counter
from collections.abc import Sequence

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import ClassList
from octavo.datasets.layouts import folders
from octavo.datasets.layouts.tables import spelling

Tagged = tuple[ClassList | None, Sequence[tuple[int, ...] | None]]

SET = {"1", "true", "yes", "x"}
FLAGS = {*SET, "0", "-1", "false", "no", ""}


def read(rows: Sequence[tuple[str, ...]], titles: tuple[str, ...], listed: tuple[str, ...]) -> Tagged:
    """The classes, and the tags of each image, from its cells. There are none where every image has just one label.

    `titles` are the header's names for the cells, and `listed` the class names that the data set keeps.
    """
    if titles and (found := _from_flags(rows, titles))[0]:
        return found
    words = _words(rows, set(listed))
    lengths = {len(row) for row, cells in zip(words, rows, strict=True) if cells}
    # Columns with titles of their own hold labels only as flags, or as a series: tag1, tag2.
    if lengths <= {1} or len({re.sub(r"[\W\d_]", "", title.lower()) for title in titles}) > 1:
        return None, [None] * len(rows)
    if len(lengths) == 1 and all(word in ("0", "1", "-1") for row in words for word in row):
        return _from_flags(words, listed if {len(listed)} == lengths else ("",) * max(lengths))
    # Single letters keep their case, as they do for classes.
    counts = Counter(word for row in words for word in row)
    usual = {word.casefold(): word for word, _ in reversed(counts.most_common()) if len(word) > 1}
    words = [[usual.get(word.casefold(), word) for word in row] for row in words]
    position, classes = folders.number({word for row in words for word in row}, listed)
    tags = [tuple(sorted({position[word] for word in row})) for row in words]
    return classes, [own if cells else None for own, cells in zip(tags, rows, strict=True)]


def _from_flags(rows: Sequence[Sequence[str]], titles: tuple[str, ...]) -> Tagged:
    """Columns that hold anything else, such as an id or a date, are no classes."""
    flags = [[spelling(cell).lower() for cell in row] for row in rows]
    columns = [at for at in range(len(titles)) if all(row[at] in FLAGS for row in flags if len(row) > at)]
    for at, title in enumerate(titles):
        cells = [row[at] for row in flags if len(row) > at]
        odd = [cell for cell in cells if cell not in FLAGS or (not cell and "0" in cells[:100])]
        if len(columns) > 1 and 0 < len(odd) < len(cells) / 4:
            raise OctavoError(f'expected 0 or 1 in the column "{title}", received "{odd[0]}". Mend that row.')
    if len(columns) < max(2, len(titles) / 2) or any(len(row) not in (0, len(titles)) for row in flags):
        return None, [None] * len(rows)
    tags = [tuple(n for n, at in enumerate(columns) if row[at] in SET) if row else None for row in flags]
    names = tuple(titles[at] for at in columns)
    return ClassList(names=names) if all(names) else ClassList(present=tuple(range(len(names)))), tags


def _words(rows: Sequence[tuple[str, ...]], listed: set[str]) -> list[list[str]]:
    """Spaces part a row's labels only where no row has another separator, since a name may hold a space."""
    marked = any(len(row) > 1 or any(re.search("[,;|]", cell) for cell in set(row) - listed) for row in rows)
    separator = re.compile("[,;|]" if marked else r"\s+")

    def parts(cell: str) -> list[str]:
        found = [cell] if cell in listed else separator.split(cell.strip("[]{}"))
        return [word for part in found if (word := spelling(part.strip(" '\"")))]

    return [[word for cell in row for word in parts(cell)] for row in rows]
