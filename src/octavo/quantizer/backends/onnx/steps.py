"""Writes a network step by step, and can run what it has written so far. Float steps are alike in every ONNX file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime import InferenceSession

from octavo.graph.exact.edit import attribute, operand
from octavo.graph.exact.trace import session
from octavo.quantizer.backends.onnx.layers import write_float_layer
from octavo.quantizer.backends.onnx.writer import Writer, names_read
from octavo.quantizer.network.layers import weight_axes
from octavo.quantizer.network.quantized import QuantizedNetwork, Rounded
from octavo.quantizer.network.steps import Kind, Step, is_awkward_average

WriteInteger = Callable[[Writer, Step, Rounded | None], None]


class StepWriter(Writer):
    """It is also the `Simulator` of `fitting/stream.py`, which describes its methods."""

    def __init__(self, network: QuantizedNetwork, write_integer: WriteInteger) -> None:
        super().__init__(network)
        self._write_integer = write_integer

    def write_all(self) -> Self:
        for step in self.network.steps:
            self.add_step(step, self.network.weights.get(step))
        return self

    def add_step(self, step: Step, rounded: Rounded | None) -> None:
        if step.layer:
            self.input_of(step)
        if step in self.network.integer:
            for value in (value for value in step.reads if value not in step.operands):
                self.as_float(value)
            self._write_integer(self, step, rounded)
        elif step.layer and rounded:
            write_float_layer(self, step, step.layer, rounded)
        else:
            _write_float(self, step)

    def input_of(self, step: Step) -> str:
        if self.network.reads_integers(step):
            return self.as_integers(operand(step.node))
        return self.as_float(operand(step.node), guarded=step.output in self.params)

    def name_of(self, value: ir.Value, as_integers: bool) -> str | None:
        integers, floats = self.integers.get(value), value.name if value in self.floats else None
        return (integers or floats) if as_integers else (floats or integers)

    def part(self, held: Mapping[str, Any], wanted: Sequence[str]) -> InferenceSession:
        inputs = [_describe(name, example) for name, example in held.items()]
        model = self.model(inputs, [onnx.ValueInfoProto(name=name) for name in wanted])
        read = {name for node in model.graph.node for name in names_read(node)}
        made = {name for node in model.graph.node for name in node.output}
        del model.graph.input[:]
        model.graph.input.extend(item for item in inputs if item.name in read - made)
        # Later layers are fitted to these values, so they must be those of the target and not of this machine.
        return session(model, exact_sums=self.scheme.target.exact_sums)


def _describe(name: str, example: Any) -> onnx.ValueInfoProto:
    if isinstance(example, list):
        element = onnx.helper.np_dtype_to_tensor_dtype(example[0].dtype if example else np.dtype(np.float32))
        return onnx.helper.make_tensor_sequence_value_info(name, element, None)
    element = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
    return onnx.helper.make_tensor_value_info(name, element, [None] * example.ndim)


def _write_float(writer: Writer, step: Step) -> None:
    has_weights = any(map(weight_axes, step.nodes))
    for value in step.reads:
        writer.as_float(value, guarded=has_weights and any(output in writer.params for output in step.outputs))
    if is_awkward_average(step.node):
        # Between a DequantizeLinear and a QuantizeLinear, the runtime would give it the integer kernel after all.
        writer.add("Sum", *writer.apply(step.node, {}), output=str(step.output.name))
    elif step.node.op_type == "HardSigmoid" and writer.scheme.target.clips_hard_gates:
        _clipped_gate(writer, step)
    elif step.gelu and len(step.nodes) > 1:
        _gelu(writer, step)
    elif step.kind is Kind.SWISH and step.node.op_type == "Sigmoid":
        alone = {step.reads[0]: _for_two_readers(writer, step.reads[0])}
        for node in step.nodes:
            writer.copy(node, alone)
    else:
        for node in step.nodes:
            writer.copy(node)
    writer.floats.update(step.outputs)


def _gelu(writer: Writer, step: Step) -> None:
    """With its input halved first, which is the one order that ONNX Runtime also fuses behind a Mul."""
    x = _for_two_readers(writer, step.reads[0])
    gate = writer.add("Add", writer.add("Erf", writer.add("Div", x, np.array(2**0.5, "f4"))), np.ones((), "f4"))
    writer.add("Mul", writer.add("Mul", x, np.array(0.5, "f4")), gate, output=str(step.output.name))


def _for_two_readers(writer: Writer, value: ir.Value) -> str:
    """ONNX Runtime gives each reader its own copy of a DequantizeLinear, and then no longer fuses an activation that
    reads its input twice. It would drop an Identity between them, but it keeps a Sum of one.
    """
    needs_copy = not writer.scheme.target.compiled and writer.made_by(value) == "DequantizeLinear"
    return writer.add("Sum", str(value.name)) if needs_copy else str(value.name)


def _clipped_gate(writer: Writer, step: Step) -> None:
    """A hard sigmoid as `clip(x + 3, 0, 6) / 6`, or the like for its own slope, and then the rest of its step."""
    node = step.node
    slope, offset = np.float32(attribute(node, "alpha", 0.2)), np.float32(attribute(node, "beta", 0.5))
    if slope > 0:
        shifted = writer.add("Add", str(operand(node).name), np.array(offset / slope))
        clipped = writer.add("Clip", shifted, np.zeros((), np.float32), np.array(1 / slope))
        writer.add("Mul", clipped, np.array(slope), output=str(node.outputs[0].name))
    for other in step.nodes[1 if slope > 0 else 0 :]:
        writer.copy(other)
