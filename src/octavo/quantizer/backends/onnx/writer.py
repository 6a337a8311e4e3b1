"""Collects the quantized graph's nodes, and converts tensors between float and integers where its steps need that."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from octavo.graph.exact.edit import Array, operand
from octavo.graph.exact.trace import dims
from octavo.graph.walk import array, reads
from octavo.quantizer.network.layers import channel_axis
from octavo.quantizer.network.quantized import QuantizedNetwork, QuantParams, converts_by_channel
from octavo.quantizer.network.steps import Kind, Step, channels_last

Operand = str | Array


class Writer:
    """A tensor's float form keeps its name in the source graph; `integers` names its integer form.

    `floats` are the tensors whose float form has been written.
    """

    def __init__(self, network: QuantizedNetwork) -> None:
        self.network, self.source, self.params, self.scheme = network, network.model, network.params, network.scheme
        self._channels_last = channels_last(network.steps, network.integer)
        if network.pixel_stem:
            self._channels_last.add(operand(network.pixel_stem.node))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.floats: set[ir.Value] = set(self.source.graph.inputs)
        self.integers: dict[ir.Value, str] = {}

    def add(
        self, op: str, *inputs: Operand, output: str | None = None, name: str | None = None, **attributes: Any
    ) -> str:
        output = output or f"octavo/{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(onnx.helper.make_node(op, names, [output], name, **attributes))
        return output

    def copy(self, node: ir.Node, inputs: Mapping[ir.Value, str] | None = None, outputs: Sequence[str] = ()) -> None:
        """A node of the source graph, perhaps with other tensors in some places."""
        proto = ir.serde.serialize_node(node)
        for index, value in enumerate(node.inputs):
            if inputs and value is not None and value in inputs:
                proto.input[index] = inputs[value]
        proto.output[: len(outputs)] = outputs
        for value in reads(node):
            self._keep_initializer(value)
        self.nodes.append(proto)

    def apply(self, node: ir.Node, inputs: Mapping[ir.Value, str]) -> list[str]:
        """As `copy`, with new names for its outputs."""
        names = [f"octavo/{len(self.nodes)}.{index}" for index, value in enumerate(node.outputs) if value.name]
        self.copy(node, inputs, names)
        return names

    def made_by(self, value: ir.Value) -> str | None:
        """The operator that writes the tensor's float form."""
        return next((node.op_type for node in reversed(self.nodes) if value.name in node.output), None)

    def _keep_initializer(self, value: ir.Value) -> None:
        if value.is_initializer() and (content := array(value)) is not None:
            self.constants[str(value.name)] = onnx.numpy_helper.from_array(content, value.name)

    def _constant(self, content: Array) -> str:
        tensor = onnx.numpy_helper.from_array(content)
        tensor.name = f"octavo/{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:24]}"
        if content.dtype == np.int8:  # with exact sums, ONNX Runtime refuses one that two nodes share
            tensor.name += f"/{len(self.constants)}"
        self.constants[tensor.name] = tensor
        return str(tensor.name)

    def parameters(self, params: QuantParams) -> tuple[Array, Array]:
        return np.array(params.scale, np.float32), params.stored(params.zero)

    def dequantized(self, value: ir.Value) -> str:
        """The integers under the scale that the file shows, for a kernel that will take them as they are."""
        return self.add("DequantizeLinear", self.as_integers(value), *self.parameters(self.params[value]))

    def quantize(self, name: str, value: ir.Value) -> None:
        """The counterpart of `dequantized`."""
        self.integers[value] = self.add("QuantizeLinear", name, *self.parameters(self.params[value]))

    def end_gate(self, step: Step, result: str) -> None:
        """Rounds the `result` of a sigmoid or hard sigmoid. A swish then multiplies its input by that."""
        source = step.operands[0]
        if step.kind is Kind.SIGMOID:
            return self.quantize(result, step.output)
        unit = self.parameters(QuantParams.unit(self.params[source].format))
        gate = self.add("QuantizeLinear", result, *unit)
        factors = {source: self.dequantized(source), step.node.outputs[0]: self.add("DequantizeLinear", gate, *unit)}
        return self.quantize(self.apply(step.nodes[1], factors)[0], step.output)

    def as_integers(self, value: ir.Value) -> str:
        """The name of the tensor's integer form, which is written now if it is still missing."""
        if value not in self.integers:
            params, name = self.params[value], str(value.name)
            if self._by_channel(value):
                scales, zeros = params.scales.astype(np.float32), params.stored(params.zeros)
                self.integers[value] = self.add("QuantizeLinear", name, scales, zeros, axis=1)
            else:
                if np.ptp(params.scales):
                    name = self.add("Mul", name, _along(value, params.scale / params.scales))
                if (params.zeros != params.zero).any():
                    name = self.add("Add", name, _along(value, params.scale * (params.zeros - params.zero)))
                self.quantize(name, value)
        return self.integers[value]

    def as_float(self, value: ir.Value, *, guarded: bool = False) -> str:
        """The name of the tensor's float form, which is written now if it is still missing.

        `guarded` ends in no DequantizeLinear, behind which ONNX Runtime would round a float layer's weights itself.
        """
        name = str(value.name)
        self._keep_initializer(value)  # an output may be a constant, as a detector's priors are
        if value in self.floats or value not in self.integers:
            return name
        params, source = self.params[value], self.integers[value]
        self.floats.add(value)
        if self._by_channel(value):
            scales, zeros = params.scales.astype(np.float32), params.stored(params.zeros)
            return self.add("DequantizeLinear", source, scales, zeros, axis=1, output=name)
        if params.uniform and guarded and self.scheme.target.compiled:  # a compiler reads only whole pairs
            return self.add("Sum", self.dequantized(value), output=name)
        if params.uniform and not guarded:
            return self.add("DequantizeLinear", source, *self.parameters(params), output=name)
        if not np.ptp(params.zeros) and not guarded:
            return self.add("Mul", self.dequantized(value), _along(value, params.scales / params.scale), output=name)
        cast = self.add("Cast", source, to=onnx.TensorProto.FLOAT)
        centred = self.add("Sub", cast, _along(value, params.stored(params.zeros)))
        return self.add("Mul", centred, _along(value, params.scales), output=name)

    def _by_channel(self, value: ir.Value) -> bool:
        return converts_by_channel(value, self.scheme, self._channels_last) and not self.params[value].uniform

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """The nodes that lead from these inputs to these outputs."""
        given, needed, nodes = {item.name for item in inputs}, dict.fromkeys(item.name for item in outputs), []
        for node in reversed(self.nodes):
            if any(name and name in needed and name not in given for name in node.output):
                nodes.append(node)
                needed |= dict.fromkeys(names_read(node))
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        graph = onnx.helper.make_graph(nodes[::-1], self.source.graph.name or "model", inputs, outputs, constants)
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in self.source.opset_imports.items()]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=self.source.ir_version)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and all that the bodies of an If or a Loop name."""
    bodies = [item.g for item in node.attribute]
    inner = [name for body in bodies for child in body.node for name in names_read(child)]
    return [*node.input, *(output.name for body in bodies for output in body.output), *inner]


def _along(value: ir.Value, by_channel: Array) -> Array:
    """As a constant that broadcasts against the tensor."""
    if not np.ptp(by_channel.astype(np.float64)):
        return np.array(by_channel[0], np.float32)
    return by_channel.astype(np.float32).reshape(-1, *[1] * (len(dims(value)) - 1 - channel_axis(value)))
