"""The quantizer's result, before it is any kind of file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.targets.formats import Format


@dataclass(frozen=True)
class QuantParams:
    """Channel c of a tensor holds `scales[c] * (q - zeros[c])`, for q from 0 to the format's `top`."""

    format: Format
    scales: Array
    zeros: Array

    @property
    def scale(self) -> float:
        """The one scale that the file shows."""
        return float(np.float32(self.scales.max()))

    @property
    def zero(self) -> int:
        """The one zero point that the file shows."""
        return int(np.median(self.zeros))

    @property
    def uniform(self) -> bool:
        return bool(np.ptp(self.scales) == 0 and np.ptp(self.zeros) == 0)

    def stored(self, q: Any) -> Array:
        """Such integers as a file holds them."""
        return np.asarray(np.asarray(q) - self.format.offset, self.format.name)


@dataclass(frozen=True)
class Rounded:
    """A layer's weights as `integers * scales`, with one scale and one float bias for each output."""

    format: Format
    integers: Array  # signed, and shaped as the layer's `matrix`
    scales: Array
    bias: Array


def sigmoid_reach(format: Format) -> float:
    """Beyond this, a sigmoid in that format is 0 or 1."""
    return math.ceil(10 * math.log(2 * format.top)) / 10
