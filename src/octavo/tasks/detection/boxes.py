"""Boxes as rows of left, top, right, bottom, score and class, and their non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array, are_whole
from octavo.metrics.precision import MAX_DETECTIONS, MIN_SCORE

MAX_CANDIDATES = 1000
MAX_OVERLAP = 0.6


@dataclass(frozen=True)
class Boxes:
    """Best first. `classes` is how many the model knows, where its outputs tell.

    A row of `table` is a box's six numbers, and then whatever else the model says of it, such as its keypoints.
    """

    table: Array
    classes: int | None = None

    @property
    def rows(self) -> Array:
        return self.table[:, :6]

    @property
    def extras(self) -> Array:
        return self.table[:, 6:]


def from_scores(centres: Array, scores: Array, extras: Array | None = None) -> Boxes:
    """From rows of centre x, centre y, width and height, and a score for each class. A box takes its best class."""
    best = scores.max(axis=1, initial=0)
    order = np.flatnonzero(best > MIN_SCORE)
    more = [] if extras is None else [extras[order]]
    rows = np.column_stack([as_corners(centres[order]), best[order], scores[order].argmax(axis=1), *more])
    return Boxes(suppress(rows), scores.shape[1])


def as_corners(centres: Array) -> Array:
    middle, half = centres[..., :2], centres[..., 2:4] / 2
    return np.concatenate([middle - half, middle + half], axis=-1)


def as_centres(boxes: Array) -> Array:
    """A whole table's boxes, whether it holds centres or corners.

    Corners end right of where they start. Read as corners, nearly all the centres and sizes of a table would not.
    """
    start, end = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([(start + end) / 2, end - start], axis=-1) if are_corners(boxes) else boxes


def are_corners(boxes: Array) -> bool:
    return bool(boxes.size and (boxes[..., 2:4] > boxes[..., :2]).mean() > 0.95)


def best_first(rows: Array, count: int) -> Array:
    rows = rows[rows[:, 4] > MIN_SCORE].astype(np.float64)
    return np.asarray(rows[np.argsort(-rows[:, 4], kind="stable")[:count]])


def suppress(rows: Array) -> Array:
    """Greedy NMS within each class."""
    rows = best_first(rows, MAX_CANDIDATES)
    areas = (rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1])
    alive = np.ones(len(rows), bool)
    kept: list[int] = []
    while alive.any() and len(kept) < MAX_DETECTIONS:
        kept.append(best := int(alive.argmax()))
        rivals = np.flatnonzero(alive & (rows[:, 5] == rows[best, 5]))
        sides = np.minimum(rows[best, 2:4], rows[rivals, 2:4]) - np.maximum(rows[best, :2], rows[rivals, :2])
        shared = sides.clip(0).prod(axis=1)
        alive[rivals] = shared < MAX_OVERLAP * (areas[best] + areas[rivals] - shared + 1e-9)
        alive[best] = False
    return np.asarray(rows[kept])


def already_suppressed(outputs: Sequence[Array]) -> Boxes | None:
    """The outputs of a graph that ends in NMS, which may have no rows; None where they have another form.

    One table of box, score and class; YOLOv7's table of image, box, class and score; or boxes, scores and classes
    apart, perhaps after their count.
    """
    tables = [output[0] if output.ndim == 3 else output for output in outputs]
    boxes = next((t for t in tables if t.ndim == 2 and t.shape[1] in (4, 5, 6, 7) and t.dtype.kind == "f"), None)
    if boxes is None:
        return None
    others = [table.ravel() for table in tables if table is not boxes]
    count = others.pop(0) if len(others) == 3 and others[0].size == 1 else None
    if boxes.shape[1] == 7 and not others and are_whole(boxes[:, [0, 5]]):
        rows = boxes[:, [1, 2, 3, 4, 6, 5]]
    elif boxes.shape[1] + len(others) == 6 and all(len(column) == len(boxes) for column in others):
        others.sort(key=lambda column: (column.dtype.kind != "f", are_whole(column)))  # scores, then classes
        rows = np.column_stack([boxes, *others])
    else:
        return None
    return (
        Boxes(best_first(rows[: None if count is None else int(count[0])], MAX_DETECTIONS))
        if are_whole(rows[:, 5])
        else None
    )
