"""A scale and a zero point for every channel of every integer tensor.

The file shows one of each a tensor. The rest is folded into the weights of the layers on either side, which is
cross-layer equalization (Nagel et al., 2019) for convolutions and SmoothQuant (Xiao et al., 2022) for matrix products.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from scipy.special import expit

from octavo.graph.exact.edit import Array, attribute
from octavo.quantizer.calibration import ranges
from octavo.quantizer.calibration.ranges import LEVELS
from octavo.quantizer.calibration.statistics import TensorStatistics
from octavo.quantizer.layers import channels
from octavo.quantizer.planning.constraints import COPYING, Ties, joins_channels, keeps_channels
from octavo.quantizer.steps import Kind, Step
from octavo.quantizer.style import Style

# How closely a channel's scale follows its own range. A dense reader pays for it in its weights' precision, and a
# channel that calibration seldom saw active needs headroom.
EXPONENT_DENSE = 0.5
EXPONENT_DEPTHWISE = 0.75
NARROWEST = 1e-3  # of the widest channel
WIDEST_ROW = 2.0  # with one scale for a layer's weights, a row may be this many times the median row


@dataclass(frozen=True)
class Grid:
    """Channel c of a tensor holds `scales[c] * (q - zeros[c])`, for q from 0 to 255."""

    scales: Array
    zeros: Array

    @property
    def scale(self) -> float:
        """The one scale that the file shows."""
        return float(np.float32(self.scales.max()))

    @property
    def zero(self) -> int:
        return int(np.median(self.zeros))

    @property
    def uniform(self) -> bool:
        return bool(np.ptp(self.scales) == 0 and np.ptp(self.zeros) == 0)


def equalize(amplitudes: Array, exponent: float) -> Array:
    """Each channel's scale over the largest, in 255ths so that uint8 holds it. One never active keeps the largest."""
    if not amplitudes.any():
        return np.ones(len(amplitudes))
    shares = np.where(amplitudes > 0, np.maximum(amplitudes / amplitudes.max(), NARROWEST), 1)
    return np.asarray(np.ceil(LEVELS * shares**exponent) / LEVELS)


def span(lows: Sequence[float], highs: Sequence[float], *, symmetric: bool = False) -> tuple[list[float], int]:
    """One zero point, and for each range the finest scale that covers it. A constant tensor gets a valid scale."""
    pairs = list(zip(lows, highs, strict=True))
    zero = 128 if symmetric else math.ceil(max(LEVELS * -low / max(high - low, 1e-30) for low, high in pairs) - 1e-6)
    zero = min(zero, LEVELS - (max(highs) > 0))
    scales = [max(-low / max(zero, 1), high / max(LEVELS - zero, 1)) for low, high in pairs]
    return [scale if scale > 1e-20 else 1 / LEVELS for scale in scales], zero


@dataclass
class Planner:
    steps: Sequence[Step]
    statistics: Mapping[str, TensorStatistics]
    style: Style
    _limits: dict[ir.Value, tuple[Array, Array]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._makers = {value: step for step in self.steps for value in step.outputs}
        self._readers: dict[ir.Value, list[Step]] = {}
        for step in self.steps:
            for value in step.reads:
                self._readers.setdefault(value, []).append(step)

    def grids(self, integer: Collection[Step], channelwise: Collection[Step] = ()) -> dict[ir.Value, Grid]:
        """`channelwise` are the swishes that pay for keeping a scale for each channel."""
        ties = Ties(self.steps, integer, channelwise, self.style)
        sources = [value for value, found in ties.sources.items() if found == [value] and value in ties.profiles]
        dense = {
            s for step in integer if step.layer and not step.layer.depthwise for s in ties.sources[step.operands[0]]
        }
        profiles: dict[ir.Value, Array] = {}
        for members in map(list, ties.profiles.subsets()):
            exponent = EXPONENT_DENSE if dense.intersection(members) else EXPONENT_DEPTHWISE
            widths = np.max([self._widths(value, value in ties.aligned) for value in members], axis=0)
            profiles |= dict.fromkeys(members, equalize(widths, 0 if ties.flat.intersection(members) else exponent))
        grids = self._solve(ties, sources, profiles, integer)
        if not self.style.per_channel:
            for step in self.steps:
                if step in integer and step.kind is Kind.CONV and np.ptp(profiles[step.output]):
                    self._widen_for_weights(step, grids, profiles[step.output])
                    grids = self._solve(ties, sources, profiles, integer)
        return grids

    def limits(self, value: ir.Value) -> tuple[Array, Array]:
        """Each channel's range, after clipping."""
        if value not in self._limits:
            found, maker = self.statistics[str(value.name)], self._makers.get(value)
            method = "minmax" if value.is_graph_input() else self.style.calibration
            low, high = ranges.choose(method, found.values, found.counts, self._curve(value))
            lows, highs = found.low.astype(float), found.high.astype(float)
            if maker:
                peaks, samples = np.maximum(-lows, highs), found.counts.sum()
                own = ranges.headroom(samples / len(peaks), peaks, found.variance)
                whole = float(ranges.headroom(samples, peaks.max(), found.variance.mean())) if method == "auto" else 1
                lows, highs = own * lows, own * highs
                low, high = max(whole * low, maker.bounds[0]), min(whole * high, maker.bounds[1])
            self._limits[value] = lows.clip(low, 0), highs.clip(0, high)
            if maker and maker.kind is Kind.GATE:
                self._limits[value] = np.zeros(len(found.low)), np.ones(len(found.low))
        return self._limits[value]

    def _widths(self, value: ir.Value, aligned: bool) -> Array:
        low, high = self.limits(value)
        widths = np.maximum(-low, high) if aligned else high - low
        return np.asarray(widths / max(widths.max(), 1e-30))

    def _curve(self, value: ir.Value) -> ranges.Curve | None:
        step, *others = self._readers.get(value, [None])
        if step is None or others or value.is_graph_output():
            return None
        node, slope = step.node, attribute(step.node, "alpha", 0.01 if step.kind is Kind.LEAKY else 0.2)

        def gate(x: Array) -> Array:
            return np.asarray(
                expit(x) if node.op_type == "Sigmoid" else (slope * x + attribute(node, "beta", 0.5)).clip(0, 1)
            )

        curves: dict[Kind, ranges.Curve] = {
            Kind.GATE: gate,
            Kind.SWISH: lambda x: x * gate(x),
            Kind.LEAKY: lambda x: np.where(x > 0, x, slope * x),
            Kind.CLAMP: lambda x: x.clip(*step.bounds),
        }
        return curves.get(step.kind)

    def _solve(
        self, ties: Ties, sources: list[ir.Value], profiles: dict[ir.Value, Array], integer: Collection[Step]
    ) -> dict[ir.Value, Grid]:
        grids: dict[ir.Value, Grid] = {}
        ends = {v: [self.limits(v)[0] / profiles[v], self.limits(v)[1] / profiles[v]] for v in sources}
        for members in map(list, ties.zeros.subsets()):
            if members[0] not in ties.aligned:
                low, high = ends[members[0]]
                (scale,), _ = span([0], [(high - low).max()])
                zeros = np.rint(LEVELS * -low / np.maximum(high - low, 1e-30)).astype(int)
                grids[members[0]] = Grid(scale * profiles[members[0]], zeros)
                continue
            lows = [min(ends[twin][0].min() for twin in ties.grids.subset(value)) for value in members]
            highs = [max(ends[twin][1].max() for twin in ties.grids.subset(value)) for value in members]
            scales, zero = span(lows, highs, symmetric=self.style.symmetric)
            for value, scale in zip(members, scales, strict=True):
                grids[value] = Grid(scale * profiles[value], np.full(len(profiles[value]), zero))
        for step in self.steps:
            if step in integer and step.kind in COPYING:
                grids |= {value: _copied(step, value, [grids[v] for v in step.operands]) for value in step.outputs}
        return grids

    @staticmethod
    def _widen_for_weights(step: Step, grids: Mapping[ir.Value, Grid], profile: Array) -> None:
        """Coarsens the channels whose rows of weights would set the one scale for all the others."""
        assert step.layer is not None
        rows = (
            abs(step.layer.matrix * step.layer.by_column(grids[step.operands[0]].scales)).max(axis=2).ravel() / profile
        )
        if rows.any():
            profile[:] = np.minimum(profile * np.maximum(rows / (WIDEST_ROW * np.median(rows[rows > 0])), 1), 1)


def _copied(step: Step, value: ir.Value, inputs: list[Grid]) -> Grid:
    if joins_channels(step):
        return Grid(np.concatenate([grid.scales for grid in inputs]), np.concatenate([grid.zeros for grid in inputs]))
    if keeps_channels(step):
        return inputs[0]
    return Grid(np.full(channels(value), inputs[0].scales[0]), np.full(channels(value), inputs[0].zero))
