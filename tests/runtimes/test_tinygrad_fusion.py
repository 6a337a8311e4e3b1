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
