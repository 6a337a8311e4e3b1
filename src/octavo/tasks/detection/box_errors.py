"""What counts as error in a detector's outputs while quantizing: the boxes and scores of its confident rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.core.arrays import Array, sigmoid, softmax, within_unit
from octavo.tasks.detection.boxes import are_corners
from octavo.tasks.detection.detr import are_shares, has_empty_class
from octavo.tasks.detection.tables import score_columns
from octavo.tasks.objective import random_signs

FAINT = 0.1  # detections under this score hardly count


@dataclass(frozen=True)
class Candidates:
    """A detector's tensors joined to `rows` of (batch, candidate, column): box, `scores` columns, and any others.

    `places` gives each tensor's first column, and `slopes` how much a score moves with the tensor's own value.
    """

    rows: Array
    scores: int
    has_objectness: bool
    slopes: Array
    places: dict[int, int]

    @classmethod
    def of(cls, tensors: Sequence[Array]) -> Self | None:
        """None where the tensors are no table of boxes."""
        tables = {index: _rows_first(x) for index, x in enumerate(tensors) if x.ndim == 3 and np.isfinite(x).all()}
        if len({table.shape[:2] for table in tables.values()}) != 1:
            return None
        # The boxes first, and then the scores.
        order = sorted(tables, key=lambda index: (tables[index].shape[2] != 4, not within_unit(tables[index])))
        parts, slopes = [tables[index] for index in order], np.ones(1, np.float32)
        if len(parts) == 2 and parts[0].shape[2] == 4 and not within_unit(parts[1]):
            parts[1] = softmax(parts[1]) if (empty := has_empty_class(parts[1])) else sigmoid(parts[1])
            if empty:
                parts[1][..., -1] = 0
            slopes = np.concatenate([np.ones_like(parts[0]), parts[1] * (1 - parts[1])], axis=2)
        rows = np.concatenate(parts, axis=2)
        if not (scores := score_columns(rows.reshape(-1, rows.shape[2]))):
            return None
        # YOLOv5 and YOLOX have an objectness, and put their rows first. YOLOv8 has none, and puts them last.
        has_objectness = len(parts) == 1 and scores > 1 and rows.shape == tensors[order[0]].shape
        starts = np.cumsum([0, *(part.shape[2] for part in parts)]).tolist()
        places = dict(zip(order, starts, strict=False))
        return cls(rows, scores, has_objectness and not within_unit(rows), slopes, places)

    @property
    def extras(self) -> Array:
        return self.rows[..., 4 + self.scores :]

    @property
    def sides(self) -> Array:
        """Each box's width and height."""
        ends = self.rows[..., 2:4]
        sides = ends - self.rows[..., :2] if are_corners(self.rows) else ends
        return np.asarray(sides.clip(self.rows[..., :2].max() / 640))  # about a pixel

    def shares(self) -> Array:
        """How much each row counts, as (batch, candidate, 1). They add up to 1."""
        first = 5 if self.has_objectness else 4
        confidence = self.rows[..., first : 4 + self.scores].max(axis=2, keepdims=True)
        confidence = confidence * (self.rows[..., 4:5] if self.has_objectness else 1)
        counted = confidence * (confidence >= min(FAINT, confidence.max()))
        return np.asarray(counted / max(counted.sum(), 1e-12))

    def direction(self, random: np.random.Generator) -> Array:
        """A random direction in each box's place, relative to its size, and in its best score. It is 0 elsewhere."""
        rows, first = self.rows, 5 if self.has_objectness else 4
        weights = np.zeros_like(rows)
        np.put_along_axis(weights, first + rows[..., first : 4 + self.scores].argmax(axis=2, keepdims=True), 1, axis=2)
        weights[..., :first] = 1
        if rows[..., :2].max() > 32 or are_shares(rows[..., :4]):
            weights[..., :4] /= np.tile(self.sides, 2)
        else:  # offsets and logarithms on a grid
            weights[..., :2] /= np.exp(rows[..., 2:4].clip(0, 10))
        return np.asarray(weights * self.slopes * random_signs(rows.shape, random) * np.sqrt(self.shares()))

    def apart(self, direction: Array, tensors: Sequence[Array]) -> list[Array]:
        """Each tensor's part of a direction in `rows`. The tensors that are no part of them get none."""
        found = [np.zeros(x.shape, np.float32) for x in tensors]
        for index, start in self.places.items():
            view = _rows_first(found[index])
            view[:] = direction[..., start : start + view.shape[2]]
        return found


def _rows_first(table: Array) -> Array:
    """A view. There are more candidates than columns."""
    return table.swapaxes(1, 2) if table.shape[1] < table.shape[2] else table
