"""Layers with weights, seen as matrices: a convolution is a product with its unfolded input."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import Array, attribute, constant, only_user, operand, variables
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import array

FEWEST_WEIGHTS = 1024  # rounding fewer would save less than their scales take


@dataclass(frozen=True, eq=False)
class WeightLayer:
    """`matrix` is (groups, outputs, inputs), with the inputs in the kernels' order: row, column, then channel.

    A matrix product has no window, and its channels come last.
    """

    nodes: tuple[ir.Node, ...]
    matrix: Array
    bias: Array
    window: Window | None

    @property
    def source(self) -> ir.Value:
        return operand(self.nodes[0])

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def taps(self) -> int:
        """How many input positions each output reads."""
        return self.window.taps if self.window else 1

    @property
    def positions(self) -> int:
        """How many output positions one feed has: pixels for a convolution, and rows for a matrix product."""
        return math.prod(dims(self.result)) // self.bias.size

    @property
    def depthwise(self) -> bool:
        return len(self.matrix) > 1 and self.matrix.shape[1:] == (1, self.taps)

    @property
    def pointwise(self) -> bool:
        """Whether it is one matrix product over the channels of each position."""
        window = self.window
        if window is None:
            return True
        return len(self.matrix) == 1 and self.taps == 1 and window.strides == (1, 1) and not any(window.pads)

    def by_column(self, values: Array) -> Array:
        """One number for each input channel, spread to broadcast against `matrix`."""
        return np.tile(values.reshape(len(self.matrix), 1, -1), self.taps)

    def kernel(self, matrix: Array) -> Array:
        """Back to a Conv's weight."""
        assert self.window is not None
        return matrix.reshape(self.bias.size, *self.window.kernel, -1).transpose(0, 3, 1, 2)

    def inputs_at(self, x: Array, shape: tuple[int, ...], positions: Array, padding: Array) -> Array:
        """What these positions of an output of that `shape` read: (groups, taps, channels of a group, positions).

        `padding` is each channel's value beyond the edges.
        """
        window = self.window
        if window is None:
            return x.reshape(-1, x.shape[-1])[positions].T[None, None]
        height, width = x.shape[2:]
        image, row, column = np.unravel_index(positions, (shape[0], *shape[2:]))
        down, across = np.indices(window.kernel).reshape(2, -1, 1)
        row = row * window.strides[0] + down * window.dilations[0] - window.pads[0]
        column = column * window.strides[1] + across * window.dilations[1] - window.pads[1]
        found = by_channel(x, 1).take((image * height + row) * width + column, axis=1, mode="clip")
        if any(window.pads):
            found[:, (row < 0) | (row >= height) | (column < 0) | (column >= width)] = padding[:, None]
        groups = len(self.matrix)
        return np.asarray(found.reshape(groups, x.shape[1] // groups, self.taps, len(positions)).swapaxes(1, 2))

    def outputs_at(self, y: Array, positions: Array) -> Array:
        """(outputs, positions)."""
        if self.window is None:
            return np.asarray(y.reshape(-1, self.bias.size)[positions].T)
        return by_channel(y, 1).take(positions, axis=1)


def weight_layer(node: ir.Node) -> WeightLayer | None:
    """The node as a layer, with the Add of its bias if that is apart. None unless its weights are one fixed matrix."""
    if conv := Conv.of(node):
        matrix = conv.weight.transpose(0, 2, 3, 1).reshape(conv.groups, len(conv.weight) // conv.groups, -1)
        return WeightLayer((node,), matrix, conv.bias, conv.window)
    if node.op_type not in ("Gemm", "MatMul") or variables(node) != [node.inputs[0]] or attribute(node, "transA", 0):
        return None
    weight = constant(node, 1)
    if weight is None or weight.ndim != 2 or not is_float(operand(node)) or len(dims(operand(node))) < 2:
        return None
    if not weight.size:
        return None
    matrix = weight if attribute(node, "transB", 0) else weight.T
    if (alpha := attribute(node, "alpha", 1.0)) != 1:
        matrix = matrix * np.float32(alpha)
    nodes, bias = [node], constant(node, 2)
    if bias is None and (add := only_user(node.outputs[0], "Add")) and len(variables(add)) == 1:
        term = next(content for value in add.inputs if (content := array(value)) is not None)
        if term.shape[-1:] == (term.size,) == (len(matrix),) and term.ndim <= len(dims(node.outputs[0])):
            nodes, bias = [node, add], term
    elif bias is not None:
        if bias.ndim == 2 and len(bias) > 1:
            return None
        bias = bias * np.float32(attribute(node, "beta", 1.0))
    full = np.zeros(len(matrix), np.float32) + (0 if bias is None else bias.ravel())
    return WeightLayer(tuple(nodes), matrix[None], full, None)


def weight_axes(node: ir.Node) -> dict[int, tuple[int, ...]]:
    """For each input that is a constant weight, the axes that the operator sums over. These share one scale."""
    found = {}
    for index in range(len(node.inputs)):
        weight = constant(node, index)
        if weight is not None and weight.ndim > 1 and (axes := _summed(node, index, weight.ndim)):
            found[index] = axes
    return found


def _summed(node: ir.Node, index: int, rank: int) -> tuple[int, ...]:
    match node.op_type, index:
        case "Conv" | "DeformConv", 1:
            return tuple(range(1, rank))
        case "ConvTranspose", 1:
            return (0, *range(2, rank))
        case "Gemm", 0:
            return (0,) if attribute(node, "transA", 0) else (1,)
        case "Gemm", 1:
            return (1,) if attribute(node, "transB", 0) else (0,)
        case "MatMul", 1:
            return (rank - 2,)
        case ("MatMul", 0) | ("LSTM" | "GRU" | "RNN", 1 | 2) | ("Einsum", _):
            return (rank - 1,)
    return ()


def channel_axis(value: ir.Value) -> int:
    """Where the tensor's channels are: first for a convolution, and last for a matrix product."""
    if "channel_axis" in value.meta:
        return int(value.meta["channel_axis"])
    rank, neighbours = len(dims(value)), [*value.consumers(), value.producer()]
    if rank != 4:
        return rank - 1
    if any(node is not None and node.op_type == "Conv" for node in neighbours):
        return 1
    multiplied = any(user.op_type == "MatMul" and user.inputs[0] is value for user in value.consumers())
    return 3 if multiplied or _is_product(value) else 1


def _is_product(value: ir.Value) -> bool:
    """Whether a matrix product with weights makes it, perhaps with a bias and an activation."""
    node = value.producer()
    if node is None or len(variables(node)) != 1:
        return False
    if node.op_type in ("Add", "Relu", "Clip"):
        return _is_product(variables(node)[0])
    return node.op_type == "MatMul" and variables(node) == [node.inputs[0]]


def by_channel(x: Array, axis: int) -> Array:
    """One row for each channel."""
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)


def channels(value: ir.Value) -> int:
    return dims(value)[channel_axis(value)]
