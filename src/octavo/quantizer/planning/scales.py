"""A scale and a zero point for every channel of every integer tensor.

The file shows one of each for a tensor. The rest is folded into the weights of the layers on either side, which is
cross-layer equalization (Nagel et al., 2019) for convolutions and SmoothQuant (Xiao et al., 2022) for matrix products.
A channel's scale is the tensor's largest scale times that channel's *ratio*, a number from 0 to 1.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx_ir as ir
from scipy.special import expit, ndtr

from octavo.graph.exact.edit import Array, attribute
from octavo.graph.exact.trace import dims
from octavo.quantizer.calibration import ranges
from octavo.quantizer.calibration.statistics import TensorStatistics
from octavo.quantizer.network.layers import channels
from octavo.quantizer.network.quantized import QuantParams, sigmoid_reach
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.scores import ends_in_sigmoid
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.constraints import COPYING, ScaleConstraints, joins_channels, keeps_channels
from octavo.quantizer.planning.offsets import centring_offsets
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.ratios import ChannelRanges, by_rule, least_error, least_error_by_ends
from octavo.quantizer.planning.weight_noise import WeightNoise
from octavo.targets.formats import Format

WIDE_HEADROOM = 2  # of 16 bits, one is better spent on what calibration never saw
LEAST_LOGIT = -12.0  # its score of 6 in a million is under any threshold that scores are cut at
WIDEST_ROW = 2.0  # with one scale for a layer's weights, a row may be this many times the median row


def cover(lows: Sequence[float], highs: Sequence[float], format: Format) -> tuple[list[float], int]:
    """One zero point for several ranges, and for each the finest scale that then covers it.

    It takes the zero point nearest the middle, between those which the ranges would choose alone. No range then loses
    more than one bit, whereas the zero point of an all-negative range would leave a positive one a single level.
    """
    pairs, top = list(zip(lows, highs, strict=True)), format.top
    own = [math.ceil(top * -low / max(high - low, 1e-30) - 1e-6) for low, high in pairs]
    zero = format.middle if format.symmetric else int(np.clip(format.middle, min(own), max(own)))
    if max(highs) > 0:
        zero = min(zero, top - 1)
    scales = [max(-low / max(zero, 1), high / max(top - zero, 1)) for low, high in pairs]
    return [scale if scale > 1e-20 else 1 / top for scale in scales], zero  # a constant tensor needs one too


class ScalePlanner:
    """`formats` has those of the tensors that don't have the recipe's."""

    def __init__(
        self,
        steps: Sequence[Step],
        statistics: Mapping[str, TensorStatistics],
        scheme: Scheme,
        formats: Mapping[ir.Value, Format] | None = None,
    ) -> None:
        self.steps, self.statistics, self.scheme, self._formats = steps, statistics, scheme, formats or {}
        self._rounds_answers = scheme.target.integer_only or scheme.target.rounds_heads
        self._ranges: dict[ir.Value, tuple[Array, Array]] = {}
        self._ratios = cache(self._choose_ratios)  # most are the same in every placement that is tried
        self._makers = {value: step for step in steps for value in step.outputs}
        self._readers: dict[ir.Value, list[Step]] = {}
        for step in steps:
            for value in step.reads:
                self._readers.setdefault(value, []).append(step)
        # The search for ratios is greedy, so it takes tensors in the graph's order, and their names change nothing.
        in_order = dict.fromkeys(value for step in steps for value in (*step.reads, *step.outputs))
        self._place = {value: place for place, value in enumerate(in_order)}

    def plan(self, placement: Placement) -> dict[ir.Value, QuantParams]:
        """The parameters of each tensor that the integer steps read or write.

        First each set of tensors that must share their ratios gets them, from its channels' ranges. Then each tensor
        gets the finest scale that covers all its channels.
        """
        constraints, integer = ScaleConstraints(self.steps, placement, self.scheme), placement.integer
        readers: dict[ir.Value, list[Step]] = {}  # for each source, the dense layers that read its values
        for step in self.steps:
            if step in integer and step.layer and not step.layer.depthwise:
                for source in constraints.sources[step.operands[0]]:
                    readers.setdefault(source, []).append(step)

        offsets: dict[ir.Value, Array] = {}
        for subset in constraints.same_ratios.subsets():
            if sums := [step for step in constraints.offset_sums if step.output in subset]:
                offsets |= centring_offsets(sums, constraints.movable, self.channel_ranges)

        def ratios_of(value: ir.Value) -> Array:
            subset = constraints.same_ratios.subset(value)
            members = sorted(subset, key=self._place.__getitem__)
            if constraints.one_scale.intersection(members):
                return np.ones(channels(value))
            layers = dict.fromkeys(step for value in members for step in readers.get(value, ()))
            gated = tuple(
                (follower, tuple(ratios_of(gate)))
                for output, (carrier, gate) in constraints.products.items()
                if carrier in subset
                for follower in sorted(constraints.same_ratios.subset(output), key=self._place.__getitem__)
            )
            described = tuple((v, v in constraints.one_zero, tuple(offsets.get(v, [0]))) for v in members)
            return self._ratios(described, tuple(layers), gated).copy()

        ratios: dict[ir.Value, Array] = {}
        for subset in constraints.same_ratios.subsets():
            if subset.isdisjoint(constraints.products):
                ratios |= dict.fromkeys(subset, ratios_of(next(iter(subset))))  # one array, which they all share
        for output, (carrier, gate) in constraints.products.items():
            ratios |= dict.fromkeys(constraints.same_ratios.subset(output), ratios[carrier] * ratios[gate])
        qparams = self._from_ratios(constraints, ratios, offsets, integer)
        if not self.scheme.per_channel:
            for step in self.steps:
                if step in integer and step.kind is Kind.LAYER_TO_INTEGERS and np.ptp(ratios[step.output]):
                    _widen_for_weights(step, qparams[step.operands[0]], ratios[step.output])
                    qparams = self._from_ratios(constraints, ratios, offsets, integer)
        return qparams

    def error(self, value: ir.Value, scales: Array) -> float:
        """At the model's outputs, of rounding the tensor to these scales."""
        return float(self.statistics[str(value.name)].gain @ scales**2) / 12

    def _format(self, value: ir.Value) -> Format:
        return self._formats.get(value, self.scheme.activations)

    def _maker(self, value: ir.Value) -> Step | None:
        """The step that computes the tensor's values. For a Concat of like layers, that is any one of them."""
        step = self._makers.get(value)
        if step and step.kind is Kind.CONVERT:
            return self._maker(step.operands[0])
        if step and step.kind is Kind.MOVE and self.scheme.target.scales.joins_as_one and joins_channels(step):
            parts = [self._makers.get(part) for part in step.operands]
            if all(part and part.layer and parts[0] and part.bounds == parts[0].bounds for part in parts):
                return parts[0]
        return step

    def _choose_ratios(
        self,
        members: tuple[tuple[ir.Value, bool, tuple[float, ...]], ...],
        layers: tuple[Step, ...],
        gated: tuple[tuple[ir.Value, tuple[float, ...]], ...],
    ) -> Array:
        """`members` share their ratios, and each comes with whether it shows one zero point, and with its offsets.

        `layers` read them. The `gated` tensors get these ratios times those of a gate, which each comes with.
        """
        tensors = [self.ranges_of(v, one_zero=one_zero).moved(np.array(offsets)) for v, one_zero, offsets in members]
        tensors += [self.ranges_of(value, one_zero=True).over(np.array(gate)) for value, gate in gated]
        if not self.scheme.per_channel:
            return by_rule(tensors, read_densely=bool(layers))
        if any(step.layer and channels(step.layer.source) != len(tensors[0].low) for step in layers):
            return by_rule(tensors, read_densely=True)  # through a Concat, they are only some of a layer's inputs
        noises = [WeightNoise.of(step, self.statistics, self.scheme) for step in layers]
        search = least_error_by_ends if self.scheme.target.compiled else least_error
        return search(tensors, lambda ratios: sum(noise.error(ratios) for noise in noises))

    def ranges_of(self, value: ir.Value, *, one_zero: bool) -> ChannelRanges:
        capped = (maker := self._maker(value)) is not None and maker.bounds[1] < math.inf
        gain, levels = self.statistics[str(value.name)].gain, self.scheme.ratio_levels
        return ChannelRanges(*self.channel_ranges(value), gain, self._format(value), levels, one_zero, capped)

    def channel_ranges(self, value: ir.Value) -> tuple[Array, Array]:
        """Each channel's lowest and highest value, with headroom, within the range chosen for the whole tensor."""
        if value not in self._ranges:
            self._ranges[value] = self._choose_ranges(value)
        return self._ranges[value]

    def _choose_ranges(self, value: ir.Value) -> tuple[Array, Array]:
        seen, maker = self.statistics[str(value.name)], self._maker(value)
        format = self._format(value)
        if maker and maker.kind is Kind.SIGMOID:
            return np.zeros(len(seen.low)), np.ones(len(seen.low))
        method = "minmax" if value.is_graph_input() else self.scheme.calibration
        # The few largest of a model's answers are those that count, so none of them is clipped.
        is_answer = self._rounds_answers and maker and maker.last and not self._activation(value)
        chosen_by = "minmax" if is_answer and method == "auto" else method
        low, high = ranges.choose(chosen_by, seen.values, seen.counts, format.top, self._activation(value))
        if is_answer and ends_in_sigmoid(value):  # far below zero, all logits give the same score
            low = max(low, LEAST_LOGIT)
        if self._activation(value) and self._readers[value][0].node.op_type == "Sigmoid":
            low = min(low, -sigmoid_reach(format))  # or the many values below it would leak through the gate
        lows, highs = seen.low.astype(float), seen.high.astype(float)
        if maker:  # the model's input has a known range, and needs no headroom
            peaks, count = np.maximum(-lows, highs), seen.counts.sum()
            own = ranges.headroom(count / len(peaks), peaks, seen.variance)
            whole = float(ranges.headroom(count, peaks.max(), seen.variance.mean())) if method == "auto" else 1
            if self.scheme.target.compiled:  # there even pooled channels have their own scales
                own = np.maximum(own, ranges.least_headroom(count / len(peaks)))
            if value in self._formats:
                own, whole = WIDE_HEADROOM * own, WIDE_HEADROOM * whole
            lows, highs = own * lows, own * highs
            low, high = max(whole * low, maker.bounds[0]), min(whole * high, maker.bounds[1])
        is_row = math.prod(dims(value)[1:]) == len(lows) > 1
        if is_answer and is_row and self.scheme.trims_logits and method == "auto" and value not in self._formats:
            low = max(low, ranges.least_logit(seen.values, seen.counts))
        return lows.clip(low, 0), highs.clip(0, high)

    def _activation(self, value: ir.Value) -> ranges.Curve | None:
        """The activation function that alone reads the tensor, if one does."""
        step, *others = self._readers.get(value, [None])
        if step is None or others or value.is_graph_output():
            return None
        node, slope = step.node, attribute(step.node, "alpha", 0.01 if step.kind is Kind.LEAKY else 0.2)

        def gate(x: Array) -> Array:
            if node.op_type == "Sigmoid":
                return np.asarray(expit(x))
            return np.asarray((slope * x + attribute(node, "beta", 0.5)).clip(0, 1))

        curves: dict[Kind, ranges.Curve] = {
            Kind.SIGMOID: gate,
            Kind.SWISH: lambda x: x * gate(x),
            Kind.LEAKY: lambda x: np.where(x > 0, x, slope * x),
            Kind.CLAMP: lambda x: x.clip(*step.bounds),
        }
        if self._rounds_answers and node.op_type == "Sigmoid" and len(step.nodes) == 1:  # also on the host
            return gate
        return (lambda x: x * ndtr(x)) if step.gelu else curves.get(step.kind)

    def _from_ratios(
        self,
        constraints: ScaleConstraints,
        ratios: dict[ir.Value, Array],
        offsets: dict[ir.Value, Array],
        integer: Collection[Step],
    ) -> dict[ir.Value, QuantParams]:
        qparams: dict[ir.Value, QuantParams] = {}
        # Dividing a channel's range by its ratio gives the range that the tensor's one scale must cover for it.
        needed = {v: [(end + offsets.get(v, 0)) / ratios[v] for end in self.channel_ranges(v)] for v in ratios}
        for members in map(list, constraints.same_zero.subsets()):
            format = self._format(members[0])
            if members[0] not in constraints.one_zero:  # then it is alone, and each channel has its own zero point
                low, high = needed[members[0]]
                (scale,), _ = cover([0], [(high - low).max()], format)
                zeros = np.rint(format.top * -low / np.maximum(high - low, 1e-30)).astype(int)
                qparams[members[0]] = QuantParams(format, scale * ratios[members[0]], zeros)
                continue
            twins = [constraints.same_params.subset(value) for value in members]
            lows = [min(needed[twin][0].min(initial=0) for twin in group) for group in twins]
            highs = [max(needed[twin][1].max(initial=0) for twin in group) for group in twins]
            scales, zero = cover(lows, highs, format)
            for value, scale in zip(members, scales, strict=True):
                own, zeros = scale * ratios[value], np.full(len(ratios[value]), zero)
                if moved := np.any(offsets.get(value, 0)):
                    zeros = zeros + offsets[value] / own
                shown = (scale, zero) if moved or ratios[value].max() < 1 else None
                qparams[value] = QuantParams(format, own, zeros, shown)
        for step in self.steps:
            if step in constraints.joins:
                ends = np.cumsum([channels(value) for value in step.operands])
                qparams |= {
                    v: qparams[step.output].part(end - channels(v), end)
                    for v, end in zip(step.operands, ends, strict=True)
                }
            elif step in integer and step.kind in COPYING:
                inputs = [qparams[value] for value in step.operands]
                qparams |= {value: _inherited(step, value, inputs) for value in step.outputs}
        return qparams


def _widen_for_weights(step: Step, before: QuantParams, ratios: Array) -> None:
    """For a layer whose weights have one scale: raises, in place, the ratios of outputs that would set it for all.

    An output's row of weights is divided by its ratio, so a small ratio makes a large row, and the other rows coarse.
    """
    assert step.layer is not None
    rows = abs(step.layer.matrix * step.layer.by_column(before.scales)).max(axis=2).ravel() / ratios
    if rows.any():
        ratios[:] = np.minimum(ratios * np.maximum(rows / (WIDEST_ROW * np.median(rows[rows > 0])), 1), 1)


def _inherited(step: Step, value: ir.Value, inputs: list[QuantParams]) -> QuantParams:
    """The parameters of a copying step's output. Where it mixes channels up, its inputs are uniform and all alike."""
    if joins_channels(step):
        scales, zeros = [params.scales for params in inputs], [params.zeros for params in inputs]
        return replace(inputs[0], scales=np.concatenate(scales), zeros=np.concatenate(zeros))
    if keeps_channels(step):
        return inputs[0]
    first, count = inputs[0], channels(value)
    return replace(first, scales=np.full(count, first.scales[0]), zeros=np.full(count, first.zero))
