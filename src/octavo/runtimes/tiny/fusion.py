"""Finds the layers of a graph that an integer kernel can run, and puts one IntegerLayer node in the place of each."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from octavo.core.arrays import Array
from octavo.runtimes.tiny.integer import Layer, Requantize
from octavo.runtimes.tiny.tables import tabulate

CONVOLUTIONS = ("Conv", "QLinearConv", "ConvInteger")
PRODUCTS = ("Gemm", "MatMul", "QLinearMatMul", "MatMulInteger")


@dataclass(frozen=True)
class Fused:
    layer: Layer
    attributes: dict[str, Any] | None  # a convolution's; a dense layer has none
    shape: tuple[int, ...] | None = None  # what its activation reshapes the channels-last result to


class Fusion:
    """`nodes` is the graph from before its `constants` were folded. `reads` counts the readers of each value."""

    def __init__(self, nodes: list[NodeProto], constants: dict[str, Array], reads: Counter[str]) -> None:
        self.constants, self.reads = constants, reads
        self.makers = {name: node for node in nodes for name in node.output}
        self.readers = {name: node for node in nodes for name in node.input}
        self.layers: list[Fused] = []

    def apply(self, nodes: list[NodeProto]) -> list[NodeProto]:
        kept, absorbed = [], set()
        for index, node in enumerate(nodes):
            if node.op_type in (*CONVOLUTIONS, *PRODUCTS) and not node.domain and (match := self._match(node)):
                source, chain, layer = match
                fused = Fused(layer, _attributes(node) if node.op_type in CONVOLUTIONS else None)
                fused, chain = self._with_activation(fused, chain, nodes[index + 1 :])
                absorbed |= {name for link in chain for name in link.output}
                self.reads[node.input[0]] -= 1
                self.reads[source] += 1
                kept.append(helper.make_node("IntegerLayer", [source], chain[-1].output, index=len(self.layers)))
                self.layers.append(fused)
            elif absorbed.isdisjoint(node.output):
                kept.append(node)
        return [node for node in kept if node.op_type != "DequantizeLinear" or self.reads[node.output[0]]]

    def _with_activation(
        self, fused: Fused, chain: list[NodeProto], later: list[NodeProto]
    ) -> tuple[Fused, list[NodeProto]]:
        """A convolution also takes in what follows it from bytes to bytes, such as a SiLU or a hard swish."""
        layer, step = fused.layer, fused.layer.requantize
        if fused.attributes is None or step is None:
            return fused, chain
        found = tabulate(chain[-1].output[0], step.zero.dtype, len(layer.weights), later, self.constants, self.reads)
        if found is None:
            return fused, chain
        nodes, table = found
        return Fused(replace(layer, table=table.values.T), fused.attributes, table.shape), [*chain, *nodes]

    def _match(self, node: NodeProto) -> tuple[str, list[NodeProto], Layer] | None:
        """The bytes that the layer reads, the nodes that it replaces, and its constants."""
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            return self._match_qdq(node)
        if (values := self._constants(node)) is None:
            return None
        if node.op_type.startswith("QLinear"):
            x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = values
            layer = _layer(node, w, w_zero, x_zero, bias)
            layer = layer and _requantized(layer, x_scale * w_scale, y_scale, y_zero)
        else:
            w, x_zero, w_zero = values[:3]
            layer = _layer(node, w, w_zero, x_zero, None)
        return (node.input[0], [node], layer) if layer else None

    def _match_qdq(self, node: NodeProto) -> tuple[str, list[NodeProto], Layer] | None:
        """DequantizeLinear of both operands, the layer, perhaps a ReLU or a Clip, and QuantizeLinear."""
        x, w = (self.makers.get(name) for name in node.input[:2])
        chain, bounds = self._chain(node)
        if not (x and w and x.op_type == w.op_type == "DequantizeLinear" and chain[-1].op_type == "QuantizeLinear"):
            return None
        own, of_x, of_w, of_y = (self._constants(link) for link in (node, x, w, chain[-1]))
        if not (own and of_x and of_w and of_y) or w.input[0] not in self.constants:
            return None
        (x_scale, x_zero), (w_scale, w_zero), (y_scale, y_zero) = of_x[:2], of_w[:2], of_y[:2]
        weights, attributes = self.constants[w.input[0]], _attributes(node)
        axis = _attributes(w).get("axis", 1) % weights.ndim
        by_output = w_scale.size == 1 or (w_scale.ndim == 1 and axis == _output_axis(node))
        plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get("transA")
        if not (by_output and plain and x_scale.size == 1 and x_scale.dtype == w_scale.dtype == np.float32):
            return None
        unit = (x_scale * w_scale).ravel()
        layer = _layer(node, weights, w_zero, x_zero, None)
        layer = layer and _requantized(layer, unit, y_scale, y_zero, bounds)
        if layer and own[1] is not None:
            layer = _with_float_bias(layer, own[1], unit, y_scale)
        return (x.input[0], chain, layer) if layer else None

    def _chain(self, node: NodeProto) -> tuple[list[NodeProto], tuple[float, float]]:
        """The node and those that alone read it, up to the first that is no activation; and the activations' range."""
        chain, low, high = [node], -np.inf, np.inf
        while self.reads[name := chain[-1].output[0]] == 1 and name in self.readers:
            chain.append(reader := self.readers[name])
            if reader.op_type not in ("Relu", "Clip") or (values := self._constants(reader)) is None:
                break
            given = _attributes(reader)  # where Clip had its bounds before opset 11
            least = (
                given.get("min", 0 if reader.op_type == "Relu" else -np.inf) if values[0] is None else values[0].item()
            )
            most = given.get("max", np.inf) if values[1] is None else values[1].item()
            low, high = (min(max(bound, least), most) for bound in (low, high))
        return chain, (low, high)

    def _constants(self, node: NodeProto) -> list[Any] | None:
        """The eight inputs after the first, with None for those left out; or None, if one is computed."""
        names = [*node.input[1:], *[""] * 8][:8]
        known = all(name in self.constants for name in names if name)
        return [self.constants.get(name) for name in names] if known else None


def _attributes(node: NodeProto) -> dict[str, Any]:
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _output_axis(node: NodeProto) -> int:
    return 0 if node.op_type in CONVOLUTIONS or _attributes(node).get("transB") else 1


def _is_byte(zero: Array | None) -> bool:
    return zero is not None and zero.size == 1 and zero.dtype in (np.uint8, np.int8)


def _layer(node: NodeProto, w: Array, w_zero: Array | None, x_zero: Array, bias: Array | None) -> Layer | None:
    if (
        not _is_byte(x_zero)
        or w.ndim != (4 if node.op_type in CONVOLUTIONS else 2)
        or w.dtype not in (np.uint8, np.int8)
    ):
        return None
    w = w if w.ndim == 4 else np.moveaxis(w, _output_axis(node), 0)[:, :, None, None]
    group = _attributes(node).get("group", 1)
    if (group > 1 and w.shape[:2] != (group, 1)) or (w_zero is not None and w_zero.size not in (1, len(w))):
        return None
    steps = w.astype(np.int16) - (0 if w_zero is None else w_zero.reshape(-1, 1, 1, 1))
    if not steps.size or steps.min() < -128 or steps.max() > 127:
        return None
    return Layer(steps.astype(np.int8), np.zeros(len(w), np.int32) if bias is None else bias, x_zero, None)


def _requantized(
    layer: Layer, unit: Array, scale: Array, zero: Array, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Layer | None:
    """`unit` is the worth of 1 in the sums."""
    if not _is_byte(zero) or scale.size != 1 or unit.size not in (1, len(layer.weights)):
        return None
    limits = np.iinfo(zero.dtype)
    with np.errstate(over="ignore"):  # Clip's own defaults are the largest floats
        steps = np.rint(np.array(bounds, np.float32) / scale.ravel())
    low, high = np.clip(steps + zero.item(), limits.min, limits.max)
    return replace(layer, requantize=Requantize(unit.ravel() / scale.ravel(), zero, int(low), int(high)))


def _with_float_bias(layer: Layer, bias: Array, unit: Array, out_scale: Array) -> Layer | None:
    """None unless the bias is a whole number of the sums' units, to a hundredth of the output's step."""
    if bias.shape not in (layer.bias.shape, (1, *layer.bias.shape)):
        return None
    whole = np.rint(bias.ravel().astype(np.float64) / unit)
    fits = np.abs(whole).max() < 2**30 and np.abs(whole * unit - bias.ravel()).max() < out_scale.item() / 100
    return replace(layer, bias=whole.astype(np.int32)) if fits else None
