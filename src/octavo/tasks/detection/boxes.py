"""Boxes as rows of left, top, right, bottom, score and class, and their non-maximum suppression."""

from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array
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


def from_scores(corners: Array, scores: Array, extras: Array | None = None) -> Boxes:
    """Gives each row of corners its best class and score, and applies NMS."""
    best = scores.max(axis=1, initial=0)
    order = np.flatnonzero(best > MIN_SCORE)
    more = [] if extras is None else [extras[order]]
    rows = np.column_stack([corners[order], best[order], scores[order].argmax(axis=1), *more])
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
