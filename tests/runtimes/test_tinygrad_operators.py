"""Each case is one branch of a graph that is compiled once. No branch feeds another, so a tie can't snowball."""

import numpy as np
import pytest

from octavo import runtimes
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.ort.runner import exact_runner
from tests.runtimes.builders import Graph, scale
from tests.runtimes.cache import empty_cache  # noqa: F401

A, B = (scale(0.0213), np.uint8(117)), (scale(0.0371), np.uint8(131))


def ints(*values):
    return np.array(values, np.int64)


def qlinear(g, x, weights, zero=None, **attributes):
    scales = g.random.uniform(0.0005, 0.002, len(weights)).astype(np.float32)
    bias = g.random.integers(-9000, 9000, len(weights), np.int32)
    return g.QLinearConv(x, *A, weights, scales, np.int8(0) if zero is None else zero, *B, bias, **attributes)


def qdq(g, op, *inputs, **attributes):
    return g.QuantizeLinear(getattr(g, op)(*(g.DequantizeLinear(x, *A) for x in inputs), **attributes), *B)


def qdq_layer(g, op, weights, axis, activation=None, **attributes):
    """A layer from int8 to uint8, with a scale for each of its outputs and a bias."""
    x = g.DequantizeLinear(g.QuantizeLinear("x", scale(0.004), np.int8(-120)), scale(0.004), np.int8(-120))
    count = weights.shape[axis]
    scales, bias = per_axis(g, count), g.random.integers(-9000, 9000, count, np.int32)
    w = g.DequantizeLinear(weights, scales, np.zeros(count, np.int8), axis=axis)
    b = g.DequantizeLinear(bias, scales * scale(0.004), np.zeros(count, np.int32), axis=0)
    if op == "Gemm":
        x = g.DequantizeLinear(g.Reshape("q", ints(-1, 7)), scale(0.004), A[1])
    y = getattr(g, op)(x, w, b, **attributes)
    return g.QuantizeLinear(activation(y) if activation else y, *B)


def silu(g, q):
    x = g.DequantizeLinear(q, *B)
    return g.QuantizeLinear(g.Mul(x, g.Sigmoid(x)), *A)


def by_channel(g, q):
    """As Octavo's own files do it: on rows of channels-last pixels, with each channel's factor repeated."""
    rows = g.DequantizeLinear(g.Reshape(g.Transpose(q, perm=[0, 2, 3, 1]), ints(-1, 7 * 20)), *B)
    scaled = g.HardSwish(g.Mul(rows, g.Tile(g.floats(20), ints(7))))
    return g.Transpose(g.Reshape(g.QuantizeLinear(scaled, *A), ints(-1, 9, 7, 20)), perm=[0, 3, 1, 2])


def per_axis(g, count):
    return g.random.uniform(0.002, 0.01, count).astype(np.float32)


# `x` is float32 and `q` uint8, both 2×6×9×7.
EXACT = {
    "dense convolution": lambda g: qlinear(g, "q", g.int8s(20, 6, 3, 3), pads=[1, 0, 2, 1], strides=[2, 1]),
    "depthwise convolution": lambda g: qlinear(g, "q", g.int8s(6, 1, 3, 3), group=6, pads=[2] * 4, dilations=[2, 2]),
    "grouped convolution": lambda g: qlinear(g, "q", g.int8s(4, 3, 1, 1), group=2),
    "uint8 weights": lambda g: qlinear(g, "q", g.int8s(5, 6, 1, 1).view(np.uint8), np.uint8(99)),
    "ConvInteger": lambda g: g.ConvInteger("q", g.int8s(3, 6, 2, 2).view(np.uint8), A[1], B[1]),
    "MatMulInteger": lambda g: g.MatMulInteger("q", g.int8s(7, 5), A[1]),
    "MatMulInteger as pooling": lambda g: g.MatMulInteger(np.ones((1, 9), np.uint8), "q", "", A[1]),
    "per-axis quantize": lambda g: g.QuantizeLinear("x", per_axis(g, 6), np.arange(6, dtype=np.uint8), axis=1),
    "int8 quantize": lambda g: g.QuantizeLinear("x", scale(0.003), np.int8(-100)),
    "ties round to even": lambda g: g.QuantizeLinear(g.Cast("q", to=1), scale(2)),
    "int32 dequantize": lambda g: g.DequantizeLinear(g.Cast("q", to=6), per_axis(g, 7), axis=-1),
    "MaxPool": lambda g: g.MaxPool("q", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1),
    "float MaxPool": lambda g: g.MaxPool(g.Neg("x"), kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    "movement": lambda g: g.Reshape(
        g.Transpose(g.Slice("q", ints(1), ints(99), ints(2), ints(2)), perm=[0, 2, 3, 1]), ints(0, -1)
    ),
    "Pad and Clip": lambda g: g.Clip(g.Pad("q", ints(0, 0, 1, 0, 0, 2, 0, 1), A[1]), np.uint8(9), np.uint8(200)),
    "Concat and Resize": lambda g: g.Resize(
        g.Concat("q", "q", axis=1), np.zeros(0, np.float32), np.float32([1, 1, 2, 3])
    ),
}
ONE_STEP = {
    "Conv and Relu": lambda g: qdq_layer(g, "Conv", g.int8s(9, 6, 3, 2), 0, g.Relu, auto_pad="SAME_UPPER"),
    "Gemm and Clip": lambda g: qdq_layer(
        g, "Gemm", g.int8s(11, 7), 0, lambda y: g.Clip(y, scale(-0.2), scale(0.3)), transB=1
    ),
    "Conv and SiLU": lambda g: silu(g, qlinear(g, "q", g.int8s(20, 6, 1, 1))),
    "Conv and a swish for each channel": lambda g: by_channel(g, qlinear(g, "q", g.int8s(20, 6, 1, 1))),
    "Add": lambda g: qdq(g, "Add", "q", "q"),
    "Mul": lambda g: qdq(g, "Mul", "q", "q"),
    "Sigmoid": lambda g: qdq(g, "Sigmoid", "q"),
    "Concat": lambda g: qdq(g, "Concat", "q", "q", axis=1),
    "AveragePool": lambda g: qdq(g, "AveragePool", "q", kernel_shape=[3, 3]),
    "GlobalAveragePool": lambda g: qdq(g, "GlobalAveragePool", "q"),
    "MatMul": lambda g: g.QuantizeLinear(
        g.MatMul(g.DequantizeLinear("q", *A), g.DequantizeLinear(g.int8s(7, 5), scale(0.004), np.int8(0))), *B
    ),
}
CLOSE = {
    "weights behind Cast and Mul": lambda g: g.Conv(
        "x",
        g.Mul(g.Cast(g.int8s(17, 6, 2, 3), to=1), per_axis(g, 17).reshape(-1, 1, 1, 1)),
        g.floats(17),
        auto_pad="SAME_UPPER",
        strides=[2, 2],
    ),
    "Gemm from per-axis weights": lambda g: g.Gemm(
        g.DequantizeLinear(g.Reshape("q", ints(2, -1)), *A),
        g.DequantizeLinear(g.int8s(10, 378), per_axis(g, 10), np.zeros(10, np.int8), axis=0),
        g.floats(10),
        transB=1,
    ),
    "FusedConv": lambda g: g.FusedConv(
        "x", g.floats(4, 6, 1, 1), g.floats(4), domain="com.microsoft", activation="Clip", activation_params=[0.0, 0.4]
    ),
    "float Sigmoid": lambda g: g.Sigmoid(g.Div(g.Sub("x", scale(0.5)), g.Mul("x", "x"))),
    "linear Resize": lambda g: g.Resize("x", "", np.float32([1, 1, 2, 2]), mode="linear"),
    "an input as an output": lambda g: "x",
}
CASES = EXACT | ONE_STEP | CLOSE


def both_runtimes(path):
    with runtimes.load(path, "tinygrad") as tiny, exact_runner(path) as reference:
        tiny.compile(random_feed(tiny.inputs))
        feed = random_feed(tiny.inputs, seed=1)
        pairs = zip(reference.run(feed), tiny.run(feed), strict=True)
        return dict(zip([port.name for port in tiny.outputs], pairs, strict=True))


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    graph = Graph()
    graph.input("x", [2, 6, 9, 7])
    graph.input("q", [2, 6, 9, 7], "uint8")
    for name, build in CASES.items():
        graph.output(build(graph), name)
    return both_runtimes(graph.save(tmp_path_factory.mktemp("operators") / "m.onnx", ["com.microsoft"]))


@pytest.mark.parametrize("case", CASES)
def test_an_operator_agrees_with_onnx_runtime(answers, case):
    expected, received = answers[case]
    assert (received.dtype, received.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 3
    allowed = 0 if case in EXACT else 1 if case in ONE_STEP else 1e-4
    assert np.abs(received.astype(float) - expected).max() <= allowed


def test_old_opsets_keep_their_meaning(tmp_path):
    graph = Graph(opset=10)
    x = graph.input("x", [1, 3, 4, 5])
    graph.output(graph.Softmax(x))
    graph.output(graph.Resize(x, np.float32([1, 1, 2, 2])))
    for expected, received in both_runtimes(graph.save(tmp_path / "m.onnx")).values():
        np.testing.assert_allclose(received, expected, rtol=1e-5)
