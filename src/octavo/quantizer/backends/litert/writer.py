"""Translates a network's steps in float, and converts tensors between float and integers where its steps need that."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from octavo.graph.exact.edit import Array, attribute, operand
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import array, reads
from octavo.quantizer.backends.litert import elementwise, products, shapes, windows
from octavo.quantizer.backends.litert.call import Call, Unsupported
from octavo.quantizer.backends.litert.elementwise import broadcast, clamp, in_blocks, pixels_at_once, unary
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Scale, Tensor, View, constant
from octavo.quantizer.network.layers import FEWEST_WEIGHTS, channel_axis, weight_layer
from octavo.quantizer.network.quantized import QuantizedNetwork, QuantParams
from octavo.quantizer.network.steps import UNBOUNDED, Step
from octavo.runtimes.base import is_channels_last

OPERATORS = elementwise.OPERATORS | shapes.OPERATORS | windows.OPERATORS | products.OPERATORS


def scale_of(params: QuantParams) -> Scale:
    """The quantizer counts from 0, and LiteRT's integers are signed."""
    return Scale.of(params.scale, params.zero - params.format.middle)


def is_hard_swish(nodes: Sequence[ir.Node]) -> bool:
    gate = attribute(nodes[0], "alpha", 0.2), attribute(nodes[0], "beta", 0.5)
    return [node.op_type for node in nodes] == ["HardSigmoid", "Mul"] and np.allclose(gate, (1 / 6, 0.5), atol=1e-4)


class Writer:
    """`floats` and `integers` hold the forms of each tensor that have been written.

    Without `rounds`, weights stay float32. `transposed` names the ports that are NHWC in the file and NCHW in ONNX.
    """

    def __init__(self, network: QuantizedNetwork, rounds: bool) -> None:
        self.network, self.params, self._rounds = network, network.params, rounds
        self.graph = Graph(for_xnnpack=not network.scheme.target.integer_only)
        self.floats: dict[ir.Value, View] = {}
        self.integers: dict[ir.Value, View] = {}
        self.transposed: list[str] = []
        self._known: dict[ir.Value, Array | None] = {}
        for value in network.model.graph.inputs:
            self._take(value)

    def _take(self, value: ir.Value) -> None:
        shape, name = dims(value), str(value.name)
        axes = NHWC if len(shape) == 4 and not is_channels_last(shape) else tuple(range(len(shape)))
        tensor = Tensor(tuple(shape[axis] for axis in axes), (value.dtype or ir.DataType.FLOAT).numpy().name, name=name)
        self.graph.inputs.append(tensor)
        self.transposed += [name] if axes == NHWC else []
        if self.network.scheme.target.integer_only and value in self.params:
            tensor.dtype, tensor.scale = "int8", scale_of(self.params[value])
            self.integers[value] = View(tensor, axes)
        else:
            self.floats[value] = View(self._cast(tensor, "int32") if tensor.dtype == "int64" else tensor, axes)

    def give(self, value: ir.Value, moves: bool = True) -> None:
        """Makes it an output of the file. It `moves` four axes to NHWC, unless the model has just done that."""
        stays = self.network.scheme.target.integer_only and value in self.integers and self.params[value].uniform
        view, maker = self.integers[value] if stays else self.as_float(value), value.producer()
        moves = moves and len(view.axes) == 4 and not (maker and tuple(attribute(maker, "perm", ())) == NHWC)
        tensor = self.graph.laid_out(view, NHWC if moves else None)
        if value.dtype == ir.DataType.INT64:
            tensor = self._cast(tensor, "int64")
        if tensor.name or tensor.content is not None:  # each port needs a tensor of its own
            tensor = self.graph.copy(tensor, tensor.shape)
        tensor.name = str(value.name)
        self.graph.outputs.append(tensor)
        self.transposed += [tensor.name] if moves else []

    def _cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return self.graph.add("CAST", tensor, dtype=dtype)

    def known(self, value: ir.Value) -> Array | None:
        """Its values, where they follow from constants and shapes alone. A `.tflite` file has fixed shapes."""
        if (content := array(value)) is not None or (node := value.producer()) is None:
            return content
        if value not in self._known:
            # Of these two, an array without memory will do as the input.
            measured = node.op_type in ("Shape", "Size")
            given = {v: np.broadcast_to(0, dims(v)) if measured else self.known(v) for v in reads(node)}
            self._known |= dict.fromkeys(node.outputs)
            if node.domain == "" and all(x is not None for x in given.values()):
                evaluator = ReferenceEvaluator(
                    ir.serde.serialize_node(node), opsets=dict(self.network.model.opset_imports)
                )
                results = evaluator.run(None, {str(v.name): x for v, x in given.items()})
                self._known |= zip(node.outputs, map(np.asarray, results), strict=False)
        return self._known[value]

    def is_known(self, step: Step) -> bool:
        return all(self.known(value) is not None for value in step.outputs)

    def as_float(self, value: ir.Value) -> View:
        if value in self.integers and value not in self.floats:
            params, x = self.params[value], self.shown(value)
            x = self._by_channel("ADD", x, value, params.scale * (params.zero - params.zeros), 0)
            self.floats[value] = self._by_channel("MUL", x, value, params.scales / params.scale, 1)
        if value in self.floats:
            return self.floats[value]
        if (content := self.known(value)) is None:
            raise Unsupported("that reads an optional output")
        return View.plain(constant(content))

    def shown(self, value: ir.Value) -> View:
        """In float, as the one scale and zero point of its integers show it."""
        if value in self.integers:
            return unary(self.graph, "DEQUANTIZE", self.integers[value], dtype="float32")
        params = self.params[value]
        x = self._by_channel("MUL", self.as_float(value), value, params.scale / params.scales, 1)
        return self._by_channel("ADD", x, value, params.scale * (params.zeros - params.zero), 0)

    def as_integers(self, value: ir.Value) -> View:
        if value not in self.integers:
            scale = scale_of(self.params[value])
            self.integers[value] = unary(self.graph, "QUANTIZE", self.shown(value), dtype="int8", scale=scale)
        return self.integers[value]

    def _by_channel(self, code: str, x: View, value: ir.Value, terms: Array, neutral: int) -> View:
        if np.allclose(terms, neutral, rtol=1e-6, atol=0):
            return x
        if channel_axis(value) == 1 and (count := pixels_at_once(self.graph, x)) > 1:
            blocks = broadcast(self.graph, code, in_blocks(self.graph, x, count), np.tile(terms, count)[:, None, None])
            return View(self.graph.resized(blocks.tensor, x.tensor.shape), NHWC)
        return broadcast(self.graph, code, x, terms.reshape(-1, *[1] * (len(x.axes) - 1 - channel_axis(value))))

    def translate(self, node: ir.Node, view: Callable[[ir.Value], View], scale: Scale | None = None) -> list[View]:
        if node.domain or node.op_type not in OPERATORS:
            raise Unsupported
        if any(0 in dims(value) for value in node.outputs):
            raise Unsupported("with an empty output")
        found = OPERATORS[node.op_type](Call(self.graph, node, view, self.known, partial(self._weights, node), scale))
        return found if isinstance(found, list) else [found]

    def add_float(self, step: Step) -> None:
        layer, rounded = step.layer or weight_layer(step.node), self.network.weights.get(step)
        if self.is_known(step):
            return
        if layer and set(layer.nodes) <= set(step.nodes):
            matrix, bias = (rounded.integers, rounded.bias) if rounded else (layer.matrix, layer.bias)
            store = partial(self._dequantized, rounded.scales) if rounded else partial(self._weights, step.node)
            result = products.apply_layer(self.graph, layer, self.as_float(layer.source), matrix, store, constant(bias))
        elif step.gelu and len(step.nodes) > 1:
            result = unary(self.graph, "GELU", self.as_float(step.reads[0]))
        elif is_hard_swish(step.nodes):
            result = unary(self.graph, "HARD_SWISH", self.as_float(operand(step.node)))
        else:
            fuses = step.bounds != UNBOUNDED and len(step.nodes) > 1
            for node in step.nodes[: -1 if fuses else None]:
                self.floats |= zip(node.outputs, self.translate(node, self.as_float), strict=False)
            if not fuses:
                return
            result = self.floats[step.unbounded_output]
        self.floats[step.output] = clamp(self.graph, result, step.bounds, fuse=True)

    def _weights(self, node: ir.Node, weights: Array, axis: int) -> Tensor:
        """Those that fitting has not rounded."""
        is_spared = node.name in self.network.float32_nodes or weights.size < FEWEST_WEIGHTS
        if not self._rounds or is_spared or not np.isfinite(weights).all() or not is_float(node.outputs[0]):
            return constant(weights)
        largest = abs(weights).max(tuple(each for each in range(weights.ndim) if each != axis), keepdims=True)
        steps = np.maximum(largest / 127, 1e-20)
        return self._dequantized(steps, np.rint(weights / steps), axis)

    def _dequantized(self, steps: Array, integers: Array, axis: int) -> Tensor:
        """XNNPACK turns these into floats once, as it loads the file."""
        stored = constant(integers.astype(np.int8), Scale.of(steps, axis=axis))
        return self.graph.add("DEQUANTIZE", stored, dtype="float32")
