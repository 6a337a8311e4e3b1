from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper

from octavo.runtimes.tiny.fusion import Fusion
from tests.runtimes.builders import Graph, scale


def fuse(op="Conv", weights=None, axis=0, zero=0, bias=None, read_again=False, **attributes):
    """The operators that are left of a quantized layer with a ReLU6, and the layers that took the others' place."""
    g = Graph()
    weights = np.full((4, 4, 1, 1), -100, np.int8) if weights is None else weights
    x = g.DequantizeLinear("x", scale(0.5), np.uint8(3))
    w = g.DequantizeLinear(weights, np.full(4, 0.25, np.float32), np.full(4, zero, np.int8), axis=axis)
    y = getattr(g, op)(x, w, *([] if bias is None else [np.full(4, bias, np.float32)]), **attributes)
    g.QuantizeLinear(g.Clip(y, scale(0), scale(6)), scale(0.1), np.uint8(10))
    reads = Counter([*(name for node in g.nodes for name in node.input), *[y] * read_again])
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in g.initializers}
    fusion = Fusion(g.nodes, constants | {w: weights * scale(0.25)}, reads)  # the weights' node is folded by then
    nodes = fusion.apply([node for node in g.nodes if node.output[0] != w])
    return [node.op_type for node in nodes], [fused.layer for fused in fusion.layers]


def test_a_layer_takes_in_its_conversions_bias_and_activation():
    operators, (layer,) = fuse(bias=2, zero=5)
    assert operators == ["IntegerLayer"]
    assert (layer.weights.max(), layer.bias.tolist()) == (-105, [16] * 4)
    assert (layer.requantize.low, layer.requantize.high) == (10, 70)


@pytest.mark.parametrize(
    "change",
    [
        {"axis": 1},
        {"zero": 100},
        {"bias": 0.06},
        {"bias": 1e9},
        {"read_again": True},
        {"group": 2},
        {"weights": np.ones((4, 4, 3), np.int8)},
        {"op": "Gemm", "weights": np.ones((4, 4), np.int8), "axis": 1, "alpha": 2.0},
    ],
    ids=lambda change: " ".join(change),
)
def test_a_layer_that_the_kernel_would_get_wrong_is_left_alone(change):
    assert fuse(**change) == (["DequantizeLinear", change.get("op", "Conv"), "Clip", "QuantizeLinear"], [])


def after_convolution(follow):
    """The operators that are left of a QLinearConv and what `follow` adds, and the layer's table."""
    g, grid = Graph(), (scale(0.1), np.uint8(128))
    q = g.QLinearConv("x", *grid, np.ones((4, 4, 1, 1), np.int8), scale(1), np.int8(0), *grid)
    result = g.QuantizeLinear(follow(g, g.DequantizeLinear(q, *grid)), *grid)
    reads = Counter([result, *(name for node in g.nodes for name in node.input), *(each.name for each in g.outputs)])
    fusion = Fusion(g.nodes, {tensor.name: numpy_helper.to_array(tensor) for tensor in g.initializers}, reads)
    return [node.op_type for node in fusion.apply(g.nodes)], fusion.layers[0].layer.table


def test_a_silu_becomes_one_table():
    operators, table = after_convolution(lambda g, x: g.Mul(x, g.Sigmoid(x)))
    assert operators == ["IntegerLayer"] and table.shape == (1, 256)
    assert table[0, [0, 118, 128, 138, 255]].tolist() == [128, 125, 128, 135, 255]


def test_a_factor_for_each_channel_gives_each_its_own_table():
    operators, table = after_convolution(lambda g, x: g.Mul(x, np.float32([1, 2, 3, -1]).reshape(4, 1, 1)))
    assert operators == ["IntegerLayer"] and table[:, 138].tolist() == [138, 148, 158, 118]


@pytest.mark.parametrize(
    "follow",
    [
        lambda g, x: g.Mul(x, np.float32([1, 2, 3, 4])),
        lambda g, x: g.Add(x, "another tensor"),
        lambda g, x: g.output(x) or g.Sigmoid(x),
        lambda g, x: g.Sigmoid(g.Transpose(x, perm=[0, 2, 3, 1])),
        lambda g, x: g.Mul(x, g.Transpose(x, perm=[0, 2, 3, 1])),
        lambda g, x: g.Softmax(x),
    ],
    ids=["by column", "two tensors", "read elsewhere", "left transposed", "two layouts", "not elementwise"],
)
def test_what_no_table_can_hold_is_left_alone(follow):
    operators, table = after_convolution(follow)
    assert table is None and operators[-1] == "QuantizeLinear"
