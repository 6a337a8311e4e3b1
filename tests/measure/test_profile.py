import numpy as np
import pytest

from octavo.measure.profile import profile
from tests.runtimes.builders import Graph, convolution, scale

WIDE, POINTWISE = 10 * 10 * 16 * 16 * 9, 10 * 10 * 16 * 16


def test_a_float_model_has_no_integer_work(tmp_path):
    found = profile(convolution(tmp_path / "m.onnx"))
    assert (found.macs, found.integer_share, found.integer_time_share) == (WIDE + POINTWISE, 0, 0)
    assert sum(operator.share for operator in found.operators) == pytest.approx(1)


def test_the_integer_share_counts_multiply_adds(tmp_path):
    found = profile(convolution(tmp_path / "m.onnx", quantized=True))
    assert found.integer_share == pytest.approx(WIDE / (WIDE + POINTWISE))
    kinds = {(operator.op, operator.integer) for operator in found.operators}
    assert {("QLinearConv", True), ("Conv", False), ("DequantizeLinear", False)} <= kinds


@pytest.mark.parametrize(("between", "share"), [("Identity", 1), ("Softplus", 0)])
def test_only_a_convolution_that_the_runtime_fuses_counts_as_integer(tmp_path, between, share):
    graph, step = Graph(), (scale(0.1), np.uint8(128))
    x = graph.DequantizeLinear(graph.QuantizeLinear(graph.input("x", [1, 16, 8, 8]), *step), *step)
    y = graph.Conv(x, graph.DequantizeLinear(graph.int8s(16, 16, 3, 3), scale(0.01), np.int8(0)))
    graph.output(graph.DequantizeLinear(graph.QuantizeLinear(getattr(graph, between)(y), *step), *step))
    assert profile(graph.save(tmp_path / "m.onnx")).integer_share == share


def test_matrix_products_are_counted_however_they_are_transposed(tmp_path):
    graph = Graph()
    x = graph.input("x", [6, 2])
    graph.output(graph.MatMul(graph.Gemm(x, graph.floats(5, 6), transA=1, transB=1), graph.floats(5, 3)))
    assert profile(graph.save(tmp_path / "m.onnx")).macs == 2 * 6 * 5 + 2 * 5 * 3
