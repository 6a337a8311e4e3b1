"""A YOLO's grids: which tables have a row for each cell, and which maps are its raw heads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array

Size = tuple[int, int]

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# A raw head gives each side's distance as a distribution over 16 bins (YOLOv8) or 17 (YOLOv6, YOLO-NAS), or directly.
BINS = (16, 17, 1)


@dataclass(frozen=True)
class Level:
    """The raw heads of one stride, each as [cell, channel]."""

    stride: float
    cells: Array
    heads: list[Array]


def per_cell(output: Array, size: Size, among: Sequence[tuple[int, ...]] = STRIDES) -> int:
    """How many rows a table has for each cell of the usual grids: 1, 3 anchors, or 0 where it is no such table."""
    return next((count for count in (1, 3) for rows in output.shape[1:] if _strides(rows, size, count) in among), 0)


def is_transposed(table: Array, size: Size) -> bool:
    """Whether the candidates of a batch of tables lie along its last axis."""
    if count := per_cell(table, size):
        return not _strides(table.shape[1], size, count)
    return bool(table.shape[1] < table.shape[2])


def as_rows(table: Array, size: Size) -> Array:
    """The first image's table with a row for each candidate, whichever axis those lie along."""
    return np.asarray(table[0].T if is_transposed(table, size) else table[0])


def places(rows: int, size: Size) -> Array | None:
    """x, y and the stride of each row of a table that has one for each cell."""
    grids = [(stride, _cells(*_grid(size, stride))) for stride in _strides(rows, size, 1) or ()]
    found = [np.column_stack([cells, np.full(len(cells), stride, np.float32)]) for stride, cells in grids]
    return np.concatenate(found) if found else None


def stride_of(grid: Sequence[int], size: Size) -> int | None:
    return next((stride for stride in (4, 8, 16, 32, 64) if tuple(grid) == _grid(size, stride)), None)


def levels(outputs: Sequence[Array], size: Size) -> list[Level]:
    """Heads as NCHW, NHWC or [1, anchor, row, column, channel], grouped by stride, finest first."""
    found: dict[int, Level] = {}
    for output in outputs:
        if output.ndim == 5:
            views = [output[0].transpose(1, 2, 0, 3)]
        else:
            views = [output[0].transpose(1, 2, 0), output[0]] if output.ndim == 4 else []
        for view in views:
            if stride := stride_of(view.shape[:2], size):
                level = found.setdefault(stride, Level(stride, _cells(*view.shape[:2]), []))
                level.heads.append(view.reshape(len(level.cells), -1))
                break
    return [found[stride] for stride in sorted(found)]


def _grid(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def _strides(rows: int, size: Size, per_cell: int) -> tuple[int, ...] | None:
    """The usual strides whose grids have that many candidates in all."""
    return next((s for s in STRIDES if rows == per_cell * sum(np.prod(_grid(size, stride)) for stride in s)), None)


def _cells(height: int, width: int) -> Array:
    """x and y of each cell, row by row."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T
