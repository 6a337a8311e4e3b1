"""Rounded weights for layers that run in float, such as an LSTM or a transposed convolution.

They stand behind a Cast and a Mul that a runtime folds as it loads the file. A DequantizeLinear in their place would
run again for every image.
"""

from collections.abc import Callable, Collection
from typing import TypeVar

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph.exact.edit import Array, constant
from octavo.graph.tape import Tape
from octavo.quantizer.network.layers import FEWEST_WEIGHTS, weight_axes
from octavo.quantizer.network.quantized import stored_weights
from octavo.quantizer.network.scheme import Scheme

Tensor = TypeVar("Tensor")


def store_weights(model: ir.Model, scheme: Scheme, untouched: Collection[str]) -> None:
    """Rounds every float32 weight that is left, in the bodies of If and Loop too, but for the nodes named."""
    stored: dict[tuple[ir.Value, tuple[int, ...]], ir.Value] = {}
    for node in list(model.graph.all_nodes()):
        for index, axes in ({} if node.name in untouched else weight_axes(node)).items():
            value, weight = node.inputs[index], constant(node, index)
            assert value is not None and weight is not None
            if weight.dtype == np.float32 and weight.size >= FEWEST_WEIGHTS and np.isfinite(weight).all():
                if (value, axes) not in stored:
                    stored[value, axes] = _stored(value, weight, axes, scheme, len(stored))
                node.replace_input_with(index, stored[value, axes])
    RemoveUnusedNodesPass()(model)
    for body in model.graph.subgraphs():  # that pass leaves their constants
        for value in [value for value in body.initializers.values() if not (value.uses() or value.is_graph_output())]:
            del body.initializers[str(value.name)]


def _stored(value: ir.Value, weight: Array, axes: tuple[int, ...], scheme: Scheme, number: int) -> ir.Value:
    graph = value.graph
    assert isinstance(graph, ir.Graph)
    if scheme.target.dequantizes_weights and weight.ndim - len(axes) > 1:
        axes = tuple(range(weight.ndim))  # DequantizeLinear has scales along one axis at most
    largest = abs(weight).max(axes, keepdims=True) if scheme.per_channel else abs(weight).max()
    scales = np.asarray(np.maximum(largest / scheme.weights.largest, 1e-20), np.float32)
    tape = Tape(graph, f"octavo/weight{number}")
    result = float_weights(tape.add, scheme, np.rint(weight / scales), scales)
    graph.insert_before(graph[0], tape.nodes)
    return result


def float_weights(add: Callable[..., Tensor], scheme: Scheme, integers: Array, scales: Array) -> Tensor:
    """Adds the nodes for `integers * scales`, and gives their result."""
    format = scheme.weights
    if scheme.target.dequantizes_weights:
        axis = integers.ndim - scales.ndim + int(np.argmax(scales.shape)) if scales.ndim else 0
        zeros = stored_weights(np.zeros_like(scales.squeeze()), format)
        return add("DequantizeLinear", stored_weights(integers, format), scales.squeeze(), zeros, axis=axis)
    weight = add("Cast", stored_weights(integers, format), to=ir.DataType.FLOAT.value)
    return add("Mul", weight if format.signed else add("Sub", weight, np.array(format.middle, np.float32)), scales)
