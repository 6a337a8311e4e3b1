"""The outputs of the YOLO families: one table that the graph decoded, or the raw heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array, are_whole, sigmoid, softmax, within_unit
from octavo.core.errors import OctavoError
from octavo.metrics.precision import MAX_DETECTIONS, MIN_SCORE
from octavo.tasks.detection.boxes import Boxes, already_suppressed, as_centres, best_first, from_scores

Size = tuple[int, int]
Anchors = Sequence[Sequence[float]] | None

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# A raw head gives each side's distance as a distribution over 16 bins (YOLOv8) or 17 (YOLOv6, YOLO-NAS), or directly.
BINS = (16, 17, 1)


@dataclass(frozen=True)
class Known:
    """What the spec tells a decoder: the input's size, the anchors, and how many classes have names."""

    size: Size
    anchors: Anchors = None
    classes: int | None = None


@dataclass(frozen=True)
class Level:
    """The raw heads of one stride, each as [cell, channel]."""

    stride: float
    cells: Array
    heads: list[Array]


def yolov5(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """Rows of centre, size, objectness and classes. YOLOv7's heads have the same form."""
    size, anchors = known.size, known.anchors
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


def yolox(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """Rows of offset in the cell, log size, objectness and classes; the graph may have decoded the first four."""
    size = known.size
    if levels := _levels(outputs, size):
        tables = []
        for level in levels:
            table = np.column_stack(sorted(level.heads, key=lambda head: {4: 0, 1: 1}.get(head.shape[1], 2)))
            tables.append(np.column_stack([table[:, :4], _activation(table[:, 4:])(table[:, 4:])]))
        rows = np.concatenate(tables)
    elif (found := _table(outputs, size, per_cell=1)) is None:
        return None
    elif is_decoded(found, size):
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


def yolov6(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """Its table is a decoded YOLOX's, with an objectness of 1, and its raw heads are like YOLOv8's."""
    return (yolox if any(output.ndim == 3 for output in outputs) else yolov8)(outputs, known)


def yolov8(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """Rows of box and classes, together or apart; or raw heads of distances to the four sides, then classes."""
    if (rows := _table(outputs, known.size, per_cell=1)) is not None:
        rows = _in_pixels(rows, known.size)
        return from_scores(as_centres(rows[:, :4]), rows[:, 4:])
    centres, scores = [], []
    for level in _levels(outputs, known.size):
        if (parts := _distances_and_classes(level.heads, known.classes)) is None:
            return None
        sides = parts[0].reshape(len(level.cells), 4, -1)
        distances = softmax(sides) @ np.arange(sides.shape[2]) if sides.shape[2] > 1 else sides[..., 0]
        before, after = np.split(distances, 2, axis=1)
        centres.append(np.column_stack([level.cells + 0.5 + (after - before) / 2, before + after]) * level.stride)
        scores.append(_activation(parts[1])(parts[1]))
    return from_scores(np.concatenate(centres), np.concatenate(scores)) if centres else None


DECODERS = {"yolov5": yolov5, "yolov6": yolov6, "yolov7": yolov5, "yolov8": yolov8, "yolox": yolox}


def decode(name: str, outputs: Sequence[Array], known: Known) -> Boxes | None:
    one_row_a_cell = any(output.ndim == 3 and per_cell(output, known.size) for output in outputs)
    if not one_row_a_cell and (known.classes or 0) > 2 and [x.shape[2:] for x in outputs] == [(6,)]:
        # Six columns can't hold so many classes' scores, so these are finished rows, even if a quantizer blurred them.
        outputs = [np.dstack([outputs[0][..., :5], outputs[0][..., 5].round().clip(0, (known.classes or 0) - 1)])]
    finished = None if one_row_a_cell else already_suppressed(outputs)
    return finished or DECODERS[name]([output.astype(np.float32, copy=False) for output in outputs], known)


def family(outputs: Sequence[Array], size: Size, from_ultralytics: bool) -> str | None:
    """The decoder for a table that has a row for each cell of a YOLO's grids, or for each anchor there."""
    first = outputs[0]
    if first.ndim != 3 or not (anchors := per_cell(first, size, STRIDES[:2])):
        return None
    if anchors > 1:
        return "yolov5"
    rows_last, rows = not _strides(first.shape[1], size, 1), as_rows(first, size)
    if rows_last or from_ultralytics or sum(output.ndim == 3 for output in outputs) == 2:
        return "yolov8"
    return "yolov6" if rows.shape[1] > 5 and (rows[:, 4] == 1).all() else "yolox"


def has_raw_heads(outputs: Sequence[Array], size: Size) -> bool:
    return tuple(level.stride for level in _levels(outputs, size)) in STRIDES


def with_extras(output: Array, size: Size, count: int) -> Boxes | None:
    """One table, raw or finished, whose last `count` columns are neither box nor scores."""
    rows, anchors = as_rows(output, size).astype(np.float32, copy=False), per_cell(output, size)
    first_extra = rows.shape[1] - count
    if not anchors:
        finished = first_extra == 6 and are_whole(rows[:, 5])
        return Boxes(best_first(rows, MAX_DETECTIONS)) if finished else None
    first_class = 5 if anchors > 1 else 4
    if first_extra <= first_class:
        return None
    scores = rows[:, first_class:first_extra] * (rows[:, 4:5] if anchors > 1 else 1)
    return from_scores(as_centres(_in_pixels(rows[:, :4], size)), scores, rows[:, first_extra:])


def per_cell(output: Array, size: Size, among: Sequence[tuple[int, ...]] = STRIDES) -> int:
    """How many rows a table has for each cell of the usual grids: 1, 3 anchors, or 0 where it is no such table."""
    return next((count for count in (1, 3) for rows in output.shape[1:] if _strides(rows, size, count) in among), 0)


def as_rows(output: Array, size: Size) -> Array:
    """The first image's table with a row for each candidate, whichever axis those lie along."""
    table, count = np.asarray(output[0]), per_cell(output, size)
    return table.T if count and not _strides(len(table), size, count) else table


def is_decoded(rows: Array, size: Size) -> bool:
    """An offset in a cell is about 0.5, and a decoded centre about half the input."""
    return bool(rows[:, :2].mean() > min(size) / 8)


def score_columns(rows: Array) -> int:
    """How many columns after the box hold nothing but numbers from 0 to 1."""
    return int(np.argmin([*within_unit(rows[:, 4:], axis=0), False]))


def _distances_and_classes(heads: list[Array], classes: int | None) -> tuple[Array, Array] | None:
    """Where one head holds both, the number of classes says where they part, and otherwise the usual widths do."""
    if len(heads) > 1:
        boxes = [head for head in heads[:2] if head.shape[1] / 4 in BINS]
        boxes.sort(key=lambda head: (head.shape[1] == classes, BINS.index(head.shape[1] // 4)))
        return (boxes[0], heads[1] if boxes[0] is heads[0] else heads[0]) if boxes else None
    width = heads[0].shape[1]
    usual = 4 * 17 if width == 4 * 17 + 80 else 4 * 16 if width > 4 * 16 else 4
    first = width - classes if classes and (width - classes) / 4 in BINS else usual
    return (heads[0][:, :first], heads[0][:, first:]) if width > first else None


def _table(outputs: Sequence[Array], size: Size, per_cell: int) -> Array | None:
    parts = [outputs[at][0].T if turned else outputs[at][0] for at, turned in table_parts(outputs, size, per_cell)]
    return np.column_stack(parts) if len(parts) > 1 else next(iter(parts), None)


def table_parts(outputs: Sequence[Array], size: Size, per_cell: int) -> list[tuple[int, bool]]:
    """Which output has a row for each candidate, and whether it is transposed. Boxes and classes may come apart."""
    tables = {}
    for at, table in ((at, output[0]) for at, output in enumerate(outputs) if output.ndim == 3):
        turned = not _strides(len(table), size, per_cell) and len(table) < table.shape[1]
        tables[at, turned] = table.T if turned else table
    shapes = [table.shape for table in tables.values()]
    if len(shapes) == 2 and shapes[0][0] == shapes[1][0] and 4 in (shapes[0][1], shapes[1][1]):
        # With four classes, the boxes are the table that holds more than scores.
        return sorted(tables, key=lambda key: (tables[key].shape[1] != 4, bool(within_unit(tables[key]))))
    is_ours = shapes and shapes[0][1] > 4 and not _strides(shapes[0][0], size, 4 - per_cell)
    return list(tables)[:1] if is_ours else []


def grid_places(rows: int, size: Size) -> Array | None:
    """x, y and the stride of each row of a table that has one for each cell."""
    levels = [(stride, _cells(*_grid(size, stride))) for stride in _strides(rows, size, 1) or ()]
    places = [np.column_stack([cells, np.full(len(cells), stride, np.float32)]) for stride, cells in levels]
    return np.concatenate(places) if places else None


def stride_of(grid: Sequence[int], size: Size) -> int | None:
    return next((stride for stride in (4, 8, 16, 32, 64) if tuple(grid) == _grid(size, stride)), None)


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
    return np.asarray if head.size and within_unit(head) else sigmoid


def _in_pixels(rows: Array, size: Size) -> Array:
    """Exports for mobile runtimes give boxes as shares of the input."""
    if rows[:, :2].max(initial=0) > 2:
        return rows
    return np.column_stack([rows[:, :4] * np.tile(size[::-1], 2), rows[:, 4:]])


def _with_objectness(rows: Array) -> Boxes:
    rows = rows[rows[:, 4] > MIN_SCORE] if rows.shape[1] > 5 else rows[:0]
    return from_scores(rows[:, :4], rows[:, 4:5] * rows[:, 5:]) if rows.shape[1] > 5 else Boxes(rows, 0)
