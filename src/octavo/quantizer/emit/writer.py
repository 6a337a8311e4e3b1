"""Collects the quantized graph's nodes, and converts tensors between float and integers where steps need it."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from octavo.graph.exact.edit import Array, array
from octavo.graph.exact.trace import dims
from octavo.quantizer.layers import channel_axis
from octavo.quantizer.planning.scales import Grid
from octavo.quantizer.style import Style

Operand = str | Array


class Writer:
    """A tensor's float form keeps its name in the source graph; `integers` names the other."""

    def __init__(
        self, source: ir.Model, grids: Mapping[ir.Value, Grid], style: Style, channels_last: Container[ir.Value]
    ) -> None:
        self.source, self.grids, self.style = source, grids, style
        self._channels_last = channels_last
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.floats: set[ir.Value] = set(source.graph.inputs)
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
        graphs = [item.as_graph() for item in node.attributes.values() if item.type == ir.AttributeType.GRAPH]
        for value in (v for n in (node, *(n for graph in graphs for n in graph.all_nodes())) for v in n.inputs):
            if value is not None and value.graph is node.graph and (content := array(value)) is not None:
                self.constants[str(value.name)] = onnx.numpy_helper.from_array(content, value.name)
        self.nodes.append(proto)

    def _constant(self, content: Array) -> str:
        tensor = onnx.numpy_helper.from_array(content)
        tensor.name = f"octavo/{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:24]}"
        if content.dtype == np.int8:  # with session.x64quantprecision, ONNX Runtime refuses one that two nodes share
            tensor.name += f"/{len(self.constants)}"
        self.constants[tensor.name] = tensor
        return str(tensor.name)

    def level(self, q: Any) -> Array:
        """A grid's integers as the file stores them."""
        return np.asarray(np.asarray(q) - 128, np.int8) if self.style.signed else np.asarray(q, np.uint8)

    def parameters(self, grid: Grid) -> tuple[Array, Array]:
        return np.array(grid.scale, np.float32), self.level(grid.zero)

    def dequantized(self, value: ir.Value) -> str:
        """The integers under the scale that the file shows, for a kernel that will take them as they are."""
        return self.add("DequantizeLinear", self.as_integers(value), *self.parameters(self.grids[value]))

    def quantize(self, name: str, value: ir.Value) -> None:
        """The counterpart of `dequantized`."""
        self.integers[value] = self.add("QuantizeLinear", name, *self.parameters(self.grids[value]))

    def as_integers(self, value: ir.Value) -> str:
        if value not in self.integers:
            grid, name = self.grids[value], str(value.name)
            if self._has_fast_axis(value):
                scales, zeros = grid.scales.astype(np.float32), self.level(grid.zeros)
                self.integers[value] = self.add("QuantizeLinear", name, scales, zeros, axis=1)
            else:
                if np.ptp(grid.scales):
                    name = self.add("Mul", name, _along(value, grid.scale / grid.scales))
                if np.ptp(grid.zeros):
                    name = self.add("Add", name, _along(value, grid.scale * (grid.zeros - grid.zero)))
                self.quantize(name, value)
        return self.integers[value]

    def as_float(self, value: ir.Value, *, guarded: bool = False) -> str:
        """`guarded` avoids DequantizeLinear, behind which ONNX Runtime would round a float layer's weights itself."""
        name = str(value.name)
        if value in self.floats or value not in self.integers:
            return name
        grid, source = self.grids[value], self.integers[value]
        self.floats.add(value)
        if self._has_fast_axis(value):
            scales, zeros = grid.scales.astype(np.float32), self.level(grid.zeros)
            return self.add("DequantizeLinear", source, scales, zeros, axis=1, output=name)
        if grid.uniform and not guarded:
            return self.add("DequantizeLinear", source, *self.parameters(grid), output=name)
        if not np.ptp(grid.zeros) and not guarded:
            return self.add("Mul", self.dequantized(value), _along(value, grid.scales / grid.scale), output=name)
        steps = self.add(
            "Sub", self.add("Cast", source, to=onnx.TensorProto.FLOAT), _along(value, self.level(grid.zeros))
        )
        return self.add("Mul", steps, _along(value, grid.scales), output=name)

    def _has_fast_axis(self, value: ir.Value) -> bool:
        """A scale for each channel costs nothing extra where whole planes share it, and 60 times more elsewhere."""
        planes = len(dims(value)) == 4 and channel_axis(value) == 1 and value not in self._channels_last
        return planes and self.style.per_channel and not self.grids[value].uniform

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """The nodes that lead from these inputs to these outputs."""
        given, needed, nodes = {item.name for item in inputs}, dict.fromkeys(item.name for item in outputs), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.output):
                nodes.append(node)
                needed |= dict.fromkeys(_reads(node))
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        used = [item for item in inputs if item.name in needed and not any(item.name in n.output for n in nodes)]
        graph = onnx.helper.make_graph(nodes[::-1], self.source.graph.name or "model", used, outputs, constants)
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in self.source.opset_imports.items()]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=self.source.ir_version)


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for item in node.attribute for inner in item.g.node for name in _reads(inner))]


def _along(value: ir.Value, by_channel: Array) -> Array:
    """As a constant that broadcasts against the tensor."""
    if not np.ptp(by_channel.astype(np.float64)):
        return np.array(by_channel[0], np.float32)
    return by_channel.astype(np.float32).reshape(-1, *[1] * (len(dims(value)) - 1 - channel_axis(value)))
