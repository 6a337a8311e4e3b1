"""Convolutions and matrix products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import dims
from octavo.quantizer.backends.litert.call import Call, Translation, Unsupported
from octavo.quantizer.backends.litert.elementwise import broadcast, reduced
from octavo.quantizer.backends.litert.folding import Convolution, respelled
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Tensor, View, constant
from octavo.quantizer.backends.litert.windows import slide
from octavo.quantizer.network.layers import WeightLayer, weight_layer

Store = Callable[[Array, int], Tensor]  # from weights and the axis of their outputs to their tensor


def apply_layer(
    graph: Graph, layer: WeightLayer, x: View, matrix: Array, store: Store, bias: Tensor, **more: Any
) -> View:
    """`matrix` takes the place of the layer's own."""
    if layer.window is None:
        return rows_times(graph, x, store(matrix[0], 0), bias, **more)
    kernel, shape = matrix.reshape(layer.bias.size, *layer.window.kernel, -1), dims(layer.result)
    if len(matrix) > 1 and kernel.shape[3] == 1:
        weights, more = store(kernel.transpose(3, 1, 2, 0), 3), more | {"depthMultiplier": matrix.shape[1]}
        return slide(graph, "DEPTHWISE_CONV_2D", x, layer.window, shape, weights, bias, **more)
    window = layer.window
    if graph.for_xnnpack and len(matrix) == 1 and x.tensor.scale:
        conv = respelled(graph, Convolution(graph.laid_out(x, NHWC), kernel, window))
        x, kernel, window = View(conv.source, NHWC), conv.kernel, conv.window
    elif layer.pointwise and len(kernel) == 1 and not x.tensor.scale and x.axes[-1] != 1:
        # One weighted sum of planes, as ends a box decoder. It is quicker than moving the channels last.
        return broadcast(graph, "ADD", _weighted_sum(graph, x, View(store(kernel, 0), NHWC)), View.plain(bias))
    return slide(graph, "CONV_2D", x, window, shape, store(kernel, 0), bias, **more)


def _weighted_sum(graph: Graph, x: View, weights: View) -> View:
    """Over the channels. Where they all have one divisor, as behind a softmax, only the sum is divided."""
    maker = x.tensor.maker
    if maker and maker.code == "DIV":
        top, bottom = (View(tensor, x.axes) for tensor in maker.inputs if tensor)
        if top.shape == x.shape and bottom.shape[1] == 1:
            return broadcast(graph, "DIV", _weighted_sum(graph, top, weights), bottom)
    return reduced(graph, "SUM", broadcast(graph, "MUL", x, weights), [1])


def rows_times(graph: Graph, x: View, weights: Tensor, bias: Tensor, axis: int = -1, **more: Any) -> View:
    """A matrix product over one axis."""
    last = axis % len(x.axes)
    axes = NHWC if (last, len(x.axes)) == (1, 4) else (*(each for each in x.axes if each != last), last)
    rows = graph.laid_out(x, axes)
    shape = (*rows.shape[:-1], weights.shape[0])
    product = graph.add("FULLY_CONNECTED", rows, weights, bias, shape=shape, keepNumDims=len(shape) != 2, **more)
    return View(product, axes)


def _convolution(call: Call) -> View:
    if (layer := weight_layer(call.node)) is None:
        raise Unsupported("other than a two-dimensional one with fixed weights")
    return apply_layer(call.graph, layer, call.x, layer.matrix, call.weights, constant(layer.bias))


def _product(call: Call, left: View, right: View) -> View:
    graph, weight = call.graph, right.tensor.content
    if weight is not None and weight.ndim == 2:
        matrix = weight.transpose(right.place(1), right.place(0))
        return rows_times(graph, left, call.weights(matrix, 0), constant(np.zeros(len(matrix))))
    if min(len(left.axes), len(right.axes)) < 2:
        raise Unsupported("of a vector")
    # LiteRT can read the right side with its last two axes swapped, which is how attention has its keys.
    *batch, rows, columns = range(len(right.axes))
    swapped = right.axes[-1] == rows
    tensors = graph.laid_out(left), graph.laid_out(right, (*batch, columns, rows) if swapped else None)
    return View.plain(graph.add("BATCH_MATMUL", *tensors, shape=call.shape, adjY=swapped, scale=call.scale))


def _gemm(call: Call) -> View:
    sides = (call.input(i).transposed((1, 0) if call.attribute(f"trans{n}") else (0, 1)) for i, n in enumerate("AB"))

    def times(x: View, name: str) -> View:
        return x if call.attribute(name, 1) == 1 else broadcast(call.graph, "MUL", x, call.attribute(name))

    product = times(_product(call, *sides), "alpha")
    return broadcast(call.graph, "ADD", product, times(call.input(2), "beta")) if call.has(2) else product


OPERATORS: dict[str, Translation] = {
    "Conv": _convolution,
    "MatMul": lambda call: _product(call, *call.inputs),
    "Gemm": _gemm,
}
