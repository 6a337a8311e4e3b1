"""Which tensors must share a scale or a zero point, for the integer kernels to compute the right thing.

We would like every channel to have its own scale and zero point. A convolution allows that on both sides, since its
weights and bias absorb them. Other kernels know one of each for a whole tensor. Adding two tensors, for example, is
right only if their channels' scales stand in the same ratios, and a sigmoid's table needs one scale throughout.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import attribute, made_by
from octavo.graph.exact.pads import zero_padding
from octavo.graph.exact.trace import dims, varies
from octavo.quantizer.network.layers import channel_axis, channels
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import SIGMOIDS, UNBOUNDED, Kind, Step
from octavo.quantizer.planning.placement import Placement

COPYING = (Kind.MOVE, Kind.CLAMP)  # these pass integers on as they are, so their outputs inherit their inputs' scales


def joins_channels(step: Step) -> bool:
    """Whether it is a Concat whose output's channels are those of its inputs, side by side."""
    along_channels = step.node.op_type == "Concat" and attribute(step.node, "axis") % 4 == 1
    return along_channels and all(map(_has_fixed_planes, (*step.operands, step.output)))


def keeps_channels(step: Step) -> bool:
    """Whether a copying step leaves each channel where it is."""
    source, op = step.operands[0], step.node.op_type
    if not (_has_fixed_planes(source) and _has_fixed_planes(step.output)) or channels(source) != channels(step.output):
        return False
    return op in ("MaxPool", "Resize", "Pad", "Relu", "Clip") or (op == "Flatten" and dims(source)[2:] == (1, 1))


def _has_fixed_planes(value: ir.Value) -> bool:
    return channel_axis(value) == 1 and not varies(value, 1)


class ScaleConstraints:
    """The constraints are on the *sources*: the tensors that get rounded, and not copied from ones that were."""

    def __init__(self, steps: Sequence[Step], placement: Placement, scheme: Scheme) -> None:
        self.sources: dict[ir.Value, list[ir.Value]] = {}  # for each integer tensor, those that its values come from
        self.same_ratios = DisjointSet()  # sets of sources with the same ratios between their channels' scales
        self.same_zero = DisjointSet()  # with the same zero point
        self.same_params = DisjointSet()  # with the very same scale and zero point
        self.one_scale: set[ir.Value] = set()  # sources with one scale for all their channels
        self.one_zero: set[ir.Value] = set()  # with one zero point for all their channels
        self._scheme, self._channelwise = scheme, placement.channelwise
        self._rules = rules = scheme.target.scales
        for step in steps:
            if step in placement.integer:
                self._add(step)
            elif rules.one_beside_float:
                self._make_uniform(*(value for value in step.reads if value in self.sources))
        for value in list(self.sources):
            if rules.one_zero or not scheme.per_channel or value in placement.one_zero:
                self._share_zero(value)
            is_port = value.is_graph_input() or (rules.one_beside_float and value.is_graph_output())
            if is_port or value in placement.uniform or varies(value, channel_axis(value)):
                self._make_uniform(value)

    def _add(self, step: Step) -> None:
        is_product = step.layer is not None and step.layer.window is None
        for value in step.operands:
            if value not in self.sources:
                self._start(value)
                if self._rules.one_beside_float and not is_product:
                    self._make_uniform(value)
        if step.kind in COPYING:
            found = list(dict.fromkeys(source for value in step.operands for source in self.sources[value]))
            self.sources |= dict.fromkeys(step.outputs, found)
        elif step.kind is not Kind.LAYER_TO_FLOAT:
            self._start(step.output)
        self._constrain(step)
        if self._clips_at_one_level(step):
            self._make_uniform(step.output)

    def _clips_at_one_level(self, step: Step) -> bool:
        """Whether its activation's bound must be the same integer in every channel.

        A ReLU6 after a convolution needs none: each channel's range ends at 6 or below, and unsigned integers
        saturate there.
        """
        low, high = step.bounds
        if step.kind is Kind.LAYER_TO_FLOAT:
            return False
        if low < 0:  # each channel would have a zero point of its own, and reach the bound at another integer
            return step.bounds != UNBOUNDED
        return high < math.inf and (step.kind is Kind.CLAMP or self._scheme.activations.signed)

    def _constrain(self, step: Step) -> None:
        kind, operands = step.kind, step.operands
        if step.layer:
            if (conv := Conv.of(step.node)) and conv.may_pad:
                self._share_zero(operands[0])  # the kernel pads every channel with the one zero point that it is given
        elif step in self._channelwise:
            self._follow(step.output, operands[0])
        elif kind in (Kind.SIGMOID, Kind.SWISH):
            self._make_uniform(operands[0], step.output)
        elif kind is Kind.MUL:
            # The product keeps the ratios of one factor, if the other has none. A gate has none anyway.
            carrier, factor = sorted(operands, key=lambda value: made_by(value, *SIGMOIDS) is not None)
            self._make_uniform(factor)
            self._follow(step.output, carrier)
        elif kind is Kind.ADD and len(operands) == 1:  # the other addend comes in float, at its true size
            self._make_uniform(operands[0], step.output)
        elif kind not in COPYING:
            for value in operands:
                self._follow(step.output, value)
        elif joins_channels(step):
            if self._rules.alike_in_concat:  # either way, each channel takes its own scale along
                self._show_alike(step.output)
        elif not keeps_channels(step):
            self._make_uniform(step.output)
        elif kind is Kind.CLAMP or (step.node.op_type == "Pad" and zero_padding(step.node)):
            self._share_zero(step.output)

    def _start(self, value: ir.Value) -> None:
        self.sources[value] = [value]
        for sets in (self.same_ratios, self.same_zero, self.same_params):
            sets.add(value)

    def _share_zero(self, value: ir.Value) -> None:
        """All its channels get one zero point."""
        self.one_zero.update(sources := self.sources[value])
        for source in sources:
            self.same_zero.merge(source, sources[0])

    def _make_uniform(self, *values: ir.Value) -> None:
        """Each of these gets one scale and one zero point."""
        for value in values:
            self._show_alike(value)
            self.one_scale.update(self.sources[value])

    def _show_alike(self, value: ir.Value) -> None:
        """The file shows the same scale and zero point for all its sources."""
        self._share_zero(value)
        for source in (sources := self.sources[value]):
            self.same_params.merge(source, sources[0])

    def _follow(self, output: ir.Value, value: ir.Value) -> None:
        """The output's channels get the ratios of the input's, which a kernel that knows one scale then preserves."""
        self._share_zero(output)
        self._share_zero(value)
        source, *others = self.sources[value]
        tensors = (source, value, output)
        if others or len(set(map(channels, tensors))) > 1 or not all(map(_has_fixed_planes, tensors)):
            self._make_uniform(output, value)
        else:
            self.same_ratios.merge(output, source)
