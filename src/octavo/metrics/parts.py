"""Finds the parts of an output that differ in scale, such as a detector's pixels and its scores.

One figure of signal to noise for the whole would hide the loss of the smaller part.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.core.arrays import Array

GAP = 8.0  # between the root mean squares of neighbouring slices, where a new part starts
MOST_SLICES = 4096  # a longer axis counts places, not kinds of value
DEAD = 0.9  # of a slice's values that are exactly 0, as in a ReLU's channel that hardly ever fires
QUIET = 0.05  # scores that never rise above this decide nothing


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes along which an output may list different kinds of value: the first and last of size over 1."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    return [axis for axis in dict.fromkeys(long[:1] + long[-1:]) if shape[axis] <= MOST_SLICES]


def by_slice(values: Array, axis: int) -> Array:
    """A row for each index along the axis."""
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


@dataclass(frozen=True)
class Scales:
    """For each slice along an axis: its number of values, how many are 0, the sum of their squares, and their range."""

    count: Array
    zeros: Array
    squares: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        """Measures finite values that have a row for each slice."""
        count, squares = np.full(len(rows), rows.shape[1]), np.einsum("sv,sv->s", rows, rows, dtype=np.float64)
        return cls(count, (rows == 0).sum(axis=1), squares, rows.min(axis=1), rows.max(axis=1))

    def __add__(self, other: "Scales") -> "Scales":
        sums = self.count + other.count, self.zeros + other.zeros, self.squares + other.squares
        return Scales(*sums, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def parts(self) -> list[Array]:
        """The indices of each part's slices, largest values first."""
        sizes = np.sqrt(self.squares / self.count)
        order = np.argsort(-sizes, kind="stable")
        gaps = np.flatnonzero(sizes[order[:-1]] > GAP * sizes[order[1:]]) + 1
        parts: list[Array] = []
        for part in np.split(order, gaps):
            if parts and self._is_remnant(part, parts[-1]):
                parts[-1] = np.concatenate([parts[-1], part])
            else:
                parts.append(part)
        return parts

    def _is_remnant(self, part: Array, larger: Array) -> bool:
        """Dead channels, and the scores of classes that never turn up, are small without being another kind."""
        dead = self.zeros[part].sum() > DEAD * self.count[part].sum()
        quiet = np.maximum(self.high[part], -self.low[part]).max() < QUIET
        under_scores = self.low[larger].min() >= 0 and self.high[larger].max() <= 1
        return bool(quiet and (dead or (under_scores and self.low[part].min() >= 0)))
