"""The quantizer's result, before it is any kind of file."""

import math
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import dims
from octavo.quantizer.network.layers import channel_axis
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Step
from octavo.targets.formats import INT8, Format


@dataclass(frozen=True)
class QuantParams:
    """Channel c of a tensor holds `scales[c] * (q - zeros[c])`, for q from 0 to the format's `top`."""

    format: Format
    scales: Array
    zeros: Array
    # The scale and zero point that the file shows, where a Concat or a product dictates them.
    shown: tuple[float, int] | None = None

    @classmethod
    def unit(cls, format: Format) -> Self:
        """For values from 0 to 1."""
        zero = format.middle if format.symmetric else 0
        return cls(format, np.array([1 / (format.top - zero)]), np.array([zero]))

    @property
    def scale(self) -> float:
        """The one scale that the file shows."""
        return float(np.float32(self.shown[0] if self.shown else self.scales.max()))

    @property
    def zero(self) -> int:
        """The one zero point that the file shows."""
        return self.shown[1] if self.shown else int(np.median(self.zeros))

    @property
    def uniform(self) -> bool:
        return bool(not self.shown and np.ptp(self.scales) == 0 and np.ptp(self.zeros) == 0)

    def part(self, start: int, end: int) -> Self:
        return replace(self, scales=self.scales[start:end], zeros=self.zeros[start:end], shown=(self.scale, self.zero))

    def stored(self, q: Any) -> Array:
        """Such integers as a file holds them."""
        return np.asarray(np.asarray(q) - self.format.offset, self.format.name)

    def clipped_at(self, bounds: tuple[float, float]) -> tuple[int, int] | None:
        """The integers at which an activation with these bounds clips. None where the range ends there anyway."""
        low, high = np.rint(np.array(bounds) / self.scale + self.zero).clip(0, self.format.top)
        return None if (low, high) == (0, self.format.top) else (int(low), int(high))

    def narrowed(self, ends: tuple[int, int]) -> Self:
        """One scale and zero point, under which all levels lie between these two of its integers."""
        scale = self.scale * max(ends[1] - ends[0], 1) / self.format.top
        zero = round((self.zero - ends[0]) * self.scale / scale)
        return type(self)(self.format, np.array([scale]), np.array([zero]))


@dataclass(frozen=True)
class Rounded:
    """A layer's weights as `integers * scales`, with one scale and one float bias for each output."""

    format: Format
    integers: Array  # signed, and shaped as the layer's `matrix`
    scales: Array
    bias: Array

    def integer_bias(self, input_scale: float) -> Array:
        return np.asarray(np.rint(self.bias / (self.scales * input_scale)), np.int32)


@dataclass(frozen=True)
class PixelStem:
    """A first convolution that reads pixels as its integers. With `bgr`, it takes blue first."""

    node: ir.Node
    before: tuple[ir.Node, ...]  # the nodes from the graph's input to it
    params: QuantParams
    bgr: bool


@dataclass(frozen=True)
class QuantizedNetwork:
    """All that a back end needs to write a file.

    An `integer` step reads its operands as integers, by the one `scale` and `zero` of their `params`, and writes its
    outputs so too unless it is a layer that ends in float. Every other step runs in float. A conversion between the two
    takes each channel's own `scales` and `zeros`.
    """

    model: ir.Model  # the float graph, for its inputs, outputs and metadata
    scheme: Scheme
    steps: Sequence[Step]
    integer: frozenset[Step] = frozenset()
    params: Mapping[ir.Value, QuantParams] = field(default_factory=dict)
    weights: Mapping[Step, Rounded] = field(default_factory=dict)  # from fitting, of float layers too
    float32_nodes: Collection[str] = ()  # the names of those whose weights must not be rounded
    pixel_stem: PixelStem | None = None
    plain: bool = False  # a fallback, which the back end should not optimize
    # For fitting: the share of a step that a layer adds to each channel of its output before it rounds that.
    dithers: Mapping[ir.Value, Array] = field(default_factory=dict)

    def reads_integers(self, step: Step) -> bool:
        """In dynamic mode an integer step reads floats, and quantizes them itself."""
        return self.scheme.static and step in self.integer


def stored_weights(integers: Array, format: Format) -> Array:
    """Signed integers as a file holds them in that format. Narrow ones get a byte each, to be packed later."""
    held = (INT8 if format.narrow else format).name
    return np.asarray(integers if format.signed else integers.astype(np.int32) + format.middle, held, order="C")


def converts_by_channel(value: ir.Value, scheme: Scheme, transposed: Container[ir.Value]) -> bool:
    """A conversion with a scale for each channel is free along planes, and 60 times slower elsewhere."""
    planes = len(dims(value)) == 4 and channel_axis(value) == 1 and value not in transposed
    return planes and scheme.per_channel and scheme.target.scales.converts_by_channel


def sigmoid_reach(format: Format) -> float:
    """Beyond this, a sigmoid in that format is 0 or 1."""
    return math.ceil(10 * math.log(2 * format.top)) / 10
