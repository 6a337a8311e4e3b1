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
from octavo.graph.exact.edit import attribute, made_by, only_user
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
        self.products: dict[ir.Value, list[ir.Value]] = {}  # sources whose ratios are a carrier's times a gate's
        self.joins: list[Step] = []  # Concats whose output is planned as one source, of which each input is a part
        self.offset_sums: list[Step] = []  # sums whose tensors show one zero point, and may hide more; see `offsets.py`
        self.movable: set[ir.Value] = set()  # those of their tensors that may have offsets
        self._makers = {v: s for s in placement.integer if s.kind is not Kind.LAYER_TO_FLOAT for v in s.outputs}
        self._scheme, self._channelwise = scheme, placement.channelwise
        self._rules = rules = scheme.target.scales
        for step in steps:
            if step in placement.integer:
                self._add(step)
            elif rules.one_beside_float:
                rounded = self._makers if rules.multiplies_from_float else self.sources
                self._make_uniform(*(value for value in step.reads if value in rounded))
        symmetric = any(format and format.symmetric for format in (scheme.activations, scheme.wide))
        for value in list(self.sources):
            if rules.one_zero or symmetric or not scheme.per_channel or value in placement.one_zero:
                self._share_zero(value)
            is_port = value.is_graph_input() or (rules.one_beside_float and value.is_graph_output())
            if is_port or value in placement.uniform or varies(value, channel_axis(value)):
                self._make_uniform(value)
        while bound := next((output for output in self.products if not self._is_free(output)), None):
            del self.products[bound]
            self._follow_one_factor(self._makers[bound])
        self._settle_offsets()

    def _settle_offsets(self) -> None:
        """A sum that must have one zero point, as before a pool or a padded window, needs the same of its addends."""
        for step in self.offset_sums[::-1]:
            if step.output in self.one_zero:
                self.offset_sums.remove(step)
                for value in step.operands:
                    self._share_zero(value)
        for value in (value for step in self.offset_sums for value in (*step.operands, step.output)):
            maker = self._makers.get(value)
            is_linear = maker and (maker.layer or maker.kind is Kind.ADD) and maker.bounds == UNBOUNDED
            if is_linear and value not in self.one_zero:
                self.movable.add(value)
            self._share_zero(value)

    def _may_carry_offsets(self, step: Step) -> bool:
        tensors = (*step.operands, step.output)
        alike = len(set(map(channels, tensors))) == 1 and all(map(_has_fixed_planes, tensors))
        plain = step.kind is Kind.ADD and step.bounds == UNBOUNDED and alike
        return plain and not self._rules.one_zero_in_sum and all(self.sources[v] == [v] for v in step.operands)

    def _add(self, step: Step) -> None:
        is_product = step.layer is not None and step.layer.window is None
        for value in step.operands:
            if value not in self.sources:
                self._start(value)
                if self._rules.one_beside_float and not (is_product or self._rules.multiplies_from_float):
                    self._make_uniform(value)
        if self._joins_layers(step):
            self.joins.append(step)
            self._start(step.output)
            if self._clips_at_one_level(self._makers[step.operands[0]]):
                self._make_uniform(step.output)
            return
        if step.kind in COPYING:
            found = list(dict.fromkeys(source for value in step.operands for source in self.sources[value]))
            self.sources |= dict.fromkeys(step.outputs, found)
        elif step.kind is not Kind.LAYER_TO_FLOAT:
            for value in step.outputs:
                self._start(value)
        self._constrain(step)
        if self._clips_at_one_level(step):
            self._make_uniform(step.output)

    def _joins_layers(self, step: Step) -> bool:
        """Whether it is a Concat of like layers that nothing else reads. They can write in any scale that it shows."""
        if not (self._rules.joins_as_one and self._scheme.per_channel and joins_channels(step)):
            return False
        makers = [self._makers.get(value) for value in step.operands]
        bounds = {maker.bounds if maker and maker.kind is Kind.LAYER_TO_INTEGERS else None for maker in makers}
        return (
            len(bounds) == 1 and None not in bounds and all(len(v.uses()) == 1 and only_user(v) for v in step.operands)
        )

    def _clips_at_one_level(self, step: Step) -> bool:
        """Whether its activation's bound must be the same integer in every channel.

        A ReLU6 after a convolution needs none: each channel's range ends at 6 or below, and the integers
        saturate there. ONNX Runtime's kernels do that only for unsigned ones.
        """
        low, high = step.bounds
        if step.kind is Kind.LAYER_TO_FLOAT:
            return False
        if low < 0:  # each channel would have a zero point of its own, and reach the bound at another integer
            return step.bounds != UNBOUNDED
        saturates = self._scheme.cpu is None or not self._scheme.activations.signed
        return high < math.inf and (step.kind is Kind.CLAMP or not saturates)

    def _constrain(self, step: Step) -> None:
        kind, operands = step.kind, step.operands
        if step.layer:
            if (conv := Conv.of(step.node)) and conv.may_pad:
                self._share_zero(operands[0])  # the kernel pads every channel with the one zero point that it is given
        elif step in self._channelwise:
            self._follow(step.output, operands[0])
        elif kind in (Kind.SIGMOID, Kind.SWISH):
            self._make_uniform(operands[0], step.output)
        elif kind is Kind.PLAIN:
            self._make_uniform(*operands, *step.outputs)
        elif kind is Kind.MUL:
            self._multiply(step)
        elif kind is Kind.ADD and len(operands) == 1:  # the other addend comes in float, at its true size
            self._make_uniform(operands[0], step.output)
        elif self._may_carry_offsets(step):
            self.offset_sums.append(step)
            for value in operands:
                self.same_ratios.merge(step.output, value)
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

    def _multiply(self, step: Step) -> None:
        factors = [source for value in sorted(step.operands, key=self._is_gate) for source in self.sources[value]]
        tensors = (*factors, *step.operands, step.output)
        alike = len(factors) == 2 and len(set(map(channels, tensors))) == 1 and all(map(_has_fixed_planes, tensors))
        uncapped = step.bounds[1] == math.inf  # or a channel with a small ratio would be clipped too early
        if alike and uncapped and self._scheme.per_channel and not self._rules.one_in_factor:
            self.products[step.output] = factors
            for value in tensors:
                self._share_zero(value)
        else:
            self._follow_one_factor(step)

    def _is_free(self, product: ir.Value) -> bool:
        """Whether nothing else binds its ratios or its gate's, as a sum, a swish or another product would."""
        gate = self.products[product][1]
        for first in product, gate:
            others = [self._makers.get(value) for value in self.same_ratios.subset(first) - {first}]
            if not all(maker and maker.kind in (Kind.POOL, Kind.CONVERT) for maker in others):
                return False
        uses = [self.same_ratios[value] for output, factors in self.products.items() for value in (output, *factors)]
        alone = uses.count(self.same_ratios[product]) == uses.count(self.same_ratios[gate]) == 1
        return alone and self.one_scale.isdisjoint(self.same_ratios.subset(product))

    def _follow_one_factor(self, step: Step) -> None:
        """The product keeps the ratios of one factor, if the other has none. A sigmoid has none anyway."""
        carrier, factor = sorted(step.operands, key=self._is_gate)
        self._make_uniform(factor)
        self._follow(step.output, carrier)

    def _is_gate(self, value: ir.Value) -> bool:
        maker = self._makers.get(value)
        if maker and maker.kind is Kind.CONVERT:
            return self._is_gate(maker.operands[0])
        is_folded = not self._rules.one_in_factor and maker is not None and maker.bounds == (0, 1)
        return is_folded or made_by(value, *SIGMOIDS) is not None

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
