"""Which tensors must share what, for the integer kernels to compute the right thing.

A convolution absorbs any scale and zero point for each channel, on either side. Other kernels know one of each a
tensor, so they tie their tensors together, or forbid the difference.
"""

import math
from collections.abc import Collection, Sequence

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from octavo.graph.exact.edit import attribute, made_by
from octavo.graph.exact.pads import zero_padding
from octavo.graph.exact.trace import dims
from octavo.quantizer.layers import channel_axis, channels
from octavo.quantizer.steps import GATES, Kind, Step
from octavo.quantizer.style import Style

COPYING = (Kind.MOVE, Kind.CLAMP)


def joins_channels(step: Step) -> bool:
    return step.node.op_type == "Concat" and attribute(step.node, "axis") % 4 == 1 == channel_axis(step.output)


def keeps_channels(step: Step) -> bool:
    source, op = step.operands[0], step.node.op_type
    if channel_axis(source) != 1 or channel_axis(step.output) != 1 or channels(source) != channels(step.output):
        return False
    return op in ("MaxPool", "Resize", "Pad", "Relu", "Clip") or (op == "Flatten" and dims(source)[2:] == (1, 1))


class Ties:
    """Over the *sources*: the tensors that are rounded to a grid, as opposed to copied from one."""

    def __init__(
        self, steps: Sequence[Step], integer: Collection[Step], channelwise: Collection[Step], style: Style
    ) -> None:
        self.sources: dict[ir.Value, list[ir.Value]] = {}
        self.profiles = DisjointSet()  # the same ratios between the channels' scales
        self.zeros = DisjointSet()  # the same zero point
        self.grids = DisjointSet()  # the very same scale and zero point
        self.flat: set[ir.Value] = set()  # one scale for all channels
        self.aligned: set[ir.Value] = set()  # one zero point for all channels
        self._style, self._channelwise = style, channelwise
        for step in steps:
            if step in integer:
                self._add(step)
            elif style.accelerator:  # a vendor's compiler expects nothing but a DequantizeLinear here
                self._unify(*(value for value in step.reads if value in self.sources))
        for value in list(self.sources):
            if style.plain or not style.per_channel:
                self._align(value)
            if value.is_graph_input() or (style.accelerator and value.is_graph_output()):
                self._unify(value)

    def _add(self, step: Step) -> None:
        for value in step.operands:
            if value not in self.sources:
                self._start(value)
                if self._style.accelerator and not (step.layer and step.layer.window is None):
                    self._unify(value)
        if step.kind in COPYING:
            found = list(dict.fromkeys(source for value in step.operands for source in self.sources[value]))
            self.sources |= dict.fromkeys(step.outputs, found)
        elif step.kind is not Kind.LINEAR:
            self._start(step.output)
        self._constrain(step)
        low, high = step.bounds
        clipped = -math.inf < low < 0 or (high < math.inf and (step.kind is Kind.CLAMP or self._style.plain))
        if clipped and step.kind is not Kind.LINEAR and (low < 0 or step.kind is Kind.CLAMP or self._style.signed):
            self._unify(step.output)

    def _constrain(self, step: Step) -> None:
        kind, operands = step.kind, step.operands
        if step.layer:
            if step.layer.window and any(step.layer.window.pads):
                self._align(operands[0])
        elif step in self._channelwise:
            self._follow(step.output, operands[0])
        elif kind in (Kind.GATE, Kind.SWISH):
            self._unify(operands[0])
            self._unify(step.output)
        elif kind is Kind.MUL:
            carrier, factor = sorted(operands, key=lambda value: made_by(value, *GATES) is not None)
            self._unify(factor)
            self._follow(step.output, carrier)
        elif kind not in COPYING:
            for value in operands:
                self._follow(step.output, value)
        elif joins_channels(step) and not self._style.plain:
            pass
        elif not keeps_channels(step):
            self._unify(step.output)
        elif kind is Kind.CLAMP or (step.node.op_type == "Pad" and zero_padding(step.node)):
            self._align(step.output)

    def _start(self, value: ir.Value) -> None:
        self.sources[value] = [value]
        for sets in (self.profiles, self.zeros, self.grids):
            sets.add(value)

    def _align(self, value: ir.Value) -> None:
        self.aligned.update(sources := self.sources[value])
        for source in sources:
            self.zeros.merge(source, sources[0])

    def _unify(self, *values: ir.Value) -> None:
        """Each of these gets one scale and one zero point."""
        for value in values:
            self._align(value)
            self.flat.update(sources := self.sources[value])
            for source in sources:
                self.grids.merge(source, sources[0])

    def _follow(self, output: ir.Value, value: ir.Value) -> None:
        self._align(output)
        self._align(value)
        source, *others = self.sources[value]
        if others or len({(channels(v), channel_axis(v)) for v in (source, value, output)}) > 1:
            self._unify(output, value)
        else:
            self.profiles.merge(output, source)
