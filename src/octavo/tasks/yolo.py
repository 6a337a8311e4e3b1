"""The outputs of YOLOv5, v7, v8 and YOLOX: one table that the graph decoded, or the raw heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from octavo.core.errors import OctavoError
from octavo.tasks.base import Array, shapes
from octavo.tasks.boxes import MIN_SCORE, Boxes, already_suppressed, from_scores

Size = tuple[int, int]
Anchors = Sequence[Sequence[float]] | None

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
BINS = 16  # YOLOv8 gives each side's distance as a distribution over this many


@dataclass(frozen=True)
class Level:
    """The raw heads of one stride, each as [cell, channel]."""

    stride: float
    cells: Array
    heads: list[Array]


def yolov5(outputs: Sequence[Array], size: Size, anchors: Anchors) -> Boxes | None:
    """Rows of centre, size, objectness and classes. YOLOv7's heads have the same form."""
    if (rows := _table(outputs, size, per_cell=3)) is not None:
        return _with_objectness(_in_pixels(rows, size))
    if not (levels := _levels(outputs, size)):
        return None
    if not anchors or len(anchors) != len(levels):
        raise OctavoError(
            f"anchors: expected a row of widths and heights for each of the {len(levels)} raw heads, received "
            f'{len(anchors or ())}. Give the model\'s own, as in -S "anchors=[[10,13,16,30,33,23], ...]".'
        )
    tables = []
    # The smallest anchors belong to the finest head, in whatever order either was listed.
    for level, row in zip(levels, sorted(anchors, key=lambda row: float(np.mean(row))), strict=True):
        sides, head = np.reshape(row, (-1, 2)), level.heads[0]
        if head.shape[1] % len(sides) or head.shape[1] < 6 * len(sides):
            raise OctavoError(f"anchors: {len(sides)} anchors don't fit a head of {head.shape[1]} channels.")
        activate = _activation(head)
        head = head.reshape(len(head), len(sides), -1)
        cell, anchor = np.nonzero(activate(head[..., 4]) > MIN_SCORE)
        rows = activate(head[cell, anchor])
        centres = (rows[:, :2] * 2 - 0.5 + level.cells[cell]) * level.stride
        tables.append(np.column_stack([centres, (rows[:, 2:4] * 2) ** 2 * sides[anchor], rows[:, 4:]]))
    return _with_objectness(np.concatenate(tables))


def yolox(outputs: Sequence[Array], size: Size, anchors: Anchors) -> Boxes | None:
    """Rows of offset in the cell, log size, objectness and classes; the graph may have decoded the first four."""
    if levels := _levels(outputs, size):
        tables = []
        for level in levels:
            table = np.column_stack(sorted(level.heads, key=lambda head: {4: 0, 1: 1}.get(head.shape[1], 2)))
            tables.append(np.column_stack([table[:, :4], _activation(table[:, 4:])(table[:, 4:])]))
        rows = np.concatenate(tables)
    elif (found := _table(outputs, size, per_cell=1)) is None:
        return None
    elif found[:, :2].mean() > min(size) / 8:  # an offset is about 0.5, and a decoded centre about half the input
        return _with_objectness(found)
    else:
        rows = found
        levels = [Level(stride, _cells(*_grid(size, stride)), []) for stride in _strides(len(rows), size, 1) or ()]
    if not levels:
        return None
    cells = np.concatenate([level.cells for level in levels])
    strides = np.concatenate([np.full((len(level.cells), 1), level.stride) for level in levels])
    sides = np.exp(rows[:, 2:4].clip(max=20)) * strides
    return _with_objectness(np.column_stack([(rows[:, :2] + cells) * strides, sides, rows[:, 4:]]))


def yolov8(outputs: Sequence[Array], size: Size, anchors: Anchors) -> Boxes | None:
    """Rows of centre, size and classes; or raw heads of distances to the four sides, then classes."""
    if (rows := _table(outputs, size, per_cell=1)) is not None:
        rows = _in_pixels(rows, size)
        return from_scores(rows[:, :4], rows[:, 4:])
    centres, scores = [], []
    for level in _levels(outputs, size):
        table = np.column_stack(sorted(level.heads[:2], key=lambda head: head.shape[1] != 4 * BINS))
        if table.shape[1] <= 4 * BINS:
            return None
        logits = table[:, : 4 * BINS].reshape(-1, 4, BINS)
        weights = np.exp(logits - logits.max(axis=2, keepdims=True))
        before, after = np.split(weights @ np.arange(BINS) / weights.sum(axis=2), 2, axis=1)
        centres.append(np.column_stack([level.cells + 0.5 + (after - before) / 2, before + after]) * level.stride)
        scores.append(_activation(table[:, 4 * BINS :])(table[:, 4 * BINS :]))
    return from_scores(np.concatenate(centres), np.concatenate(scores)) if centres else None


DECODERS = {"yolov5": yolov5, "yolov7": yolov5, "yolov8": yolov8, "yolox": yolox}


def decode(name: str, outputs: Sequence[Array], size: Size, anchors: Anchors) -> Boxes:
    one_row_a_cell = any(o.ndim == 3 and _strides(n, size, k) for o in outputs for n in o.shape[1:] for k in (1, 3))
    finished = None if one_row_a_cell else already_suppressed(outputs)
    boxes = finished or DECODERS[name]([output.astype(np.float32, copy=False) for output in outputs], size, anchors)
    if boxes is None or boxes.classes == 0:
        raise OctavoError(
            f"decode: {name} can't read outputs of {shapes(outputs)} for an input of {size[0]}×{size[1]}. "
            f"Choose another of {', '.join(DECODERS)}, or give your own as module:function."
        )
    return boxes


def by_row_count(shape: tuple[int, ...], size: Size) -> str | None:
    """The decoder for this shape of output: a YOLO has a row for each cell of its grids, or each anchor there."""
    for strides in STRIDES[:2] if len(shape) == 3 else ():
        cells = sum(np.prod(_grid(size, stride)) for stride in strides)
        for name, axis, rows in (("yolov5", 1, 3 * cells), ("yolox", 1, cells), ("yolov8", 2, cells)):
            if shape[axis] == rows:
                return name
    return None


def _table(outputs: Sequence[Array], size: Size, per_cell: int) -> Array | None:
    """The output with a row for each candidate, whichever axis those lie along. Boxes and classes may come apart."""
    tables = [output[0] for output in outputs if output.ndim == 3]
    tables = [
        table.T if not _strides(len(table), size, per_cell) and len(table) < table.shape[1] else table
        for table in tables
    ]
    if len(tables) == 2 and len(tables[0]) == len(tables[1]) and 4 in (tables[0].shape[1], tables[1].shape[1]):
        return np.column_stack(sorted(tables, key=lambda table: table.shape[1] != 4))
    other_family = tables and _strides(len(tables[0]), size, 4 - per_cell)
    return tables[0] if tables and tables[0].shape[1] > 4 and not other_family else None


def _levels(outputs: Sequence[Array], size: Size) -> list[Level]:
    """Heads as NCHW, NHWC or [1, anchor, row, column, channel], grouped by stride, finest first."""
    levels: dict[int, Level] = {}
    for output in outputs:
        if output.ndim == 5:
            views = [output[0].transpose(1, 2, 0, 3)]
        else:
            views = [output[0].transpose(1, 2, 0), output[0]] if output.ndim == 4 else []
        fits = ((view, stride) for view in views for stride in (4, 8, 16, 32, 64))
        if found := next(((view, stride) for view, stride in fits if view.shape[:2] == _grid(size, stride)), None):
            view, stride = found
            level = levels.setdefault(stride, Level(stride, _cells(*view.shape[:2]), []))
            level.heads.append(view.reshape(len(level.cells), -1))
    return [levels[stride] for stride in sorted(levels)]


def _grid(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def _strides(rows: int, size: Size, per_cell: int) -> tuple[int, ...] | None:
    """The usual strides whose grids have that many candidates in all."""
    return next((s for s in STRIDES if rows == per_cell * sum(np.prod(_grid(size, stride)) for stride in s)), None)


def _cells(height: int, width: int) -> Array:
    """x and y of each cell, row by row."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T


def _activation(head: Array) -> Callable[[Array], Array]:
    """Sigmoid, unless the graph was cut after its own: logits never all lie from 0 to 1."""
    if head.size and head.min() >= -0.01 and head.max() <= 1.01:
        return lambda values: values
    return lambda values: 0.5 + 0.5 * np.tanh(values / 2)


def _in_pixels(rows: Array, size: Size) -> Array:
    """Exports for mobile runtimes give boxes as shares of the input."""
    if rows[:, :2].max(initial=0) > 2:
        return rows
    return np.column_stack([rows[:, :4] * np.tile(size[::-1], 2), rows[:, 4:]])


def _with_objectness(rows: Array) -> Boxes:
    rows = rows[rows[:, 4] > MIN_SCORE] if rows.shape[1] > 5 else rows[:0]
    return from_scores(rows[:, :4], rows[:, 4:5] * rows[:, 5:]) if rows.shape[1] > 5 else Boxes(rows, 0)
