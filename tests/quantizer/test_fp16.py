import numpy as np
import onnx

from octavo.config.spec import Quant
from octavo.quantizer.fp16 import halve
from tests.graph.builders import assert_same, build, classifier, noise, operators, prepared, save

X = noise(2, 3, 8, 8)


def halved(proto, tmp_path, **settings):
    result = halve(save(prepared(proto), tmp_path / "m.onnx"), Quant(mode="fp16", **settings))
    onnx.checker.check_model(result, full_check=True)
    assert_same(proto, result, X, tolerance=1e-2)
    return result, {tensor.name: onnx.numpy_helper.to_array(tensor).dtype for tensor in result.graph.initializer}


def test_everything_is_half_between_the_same_inputs_and_outputs(tmp_path):
    result, weights = halved(classifier(), tmp_path)
    assert set(weights.values()) == {np.dtype(np.float16)}
    assert operators(result) == ["Cast", "Conv", "Relu", "GlobalAveragePool", "Flatten", "Gemm", "Cast"]
    assert (result.graph.input, result.graph.output) == (classifier().graph.input, classifier().graph.output)


def test_an_excluded_node_stays_float32(tmp_path):
    _, weights = halved(classifier(), tmp_path, exclude=["head"])
    assert (weights["v"], weights["conv.weight/fp16"]) == (np.float32, np.float16)


def test_what_float16_cannot_hold_or_take_stays_float32(tmp_path):
    text = """g (float[N,3,8,8] x) => (float[N,3,16,16] y, int64[N,1,8,8] best, float[N,3,8,8] z) {
        r = Relu(x)
        y = Resize(r, , scales)
        best = ArgMax<axis=1>(x)
        z = If<then_branch = t () => (float[N,3,8,8] p) { p = Neg(r) },
               else_branch = e () => (float[N,3,8,8] q) { q = Abs(r) }>(bright)
        top = ReduceMax<keepdims=0>(x)
        bright = Greater(top, tiny) }"""
    proto = build(text, scales=np.float32([1, 1, 2, 2]), tiny=np.float32(1e-9))
    _, weights = halved(proto, tmp_path)
    assert weights == {"scales": np.float32, "tiny": np.float32}


def test_a_constant_beyond_its_range_keeps_its_node_in_float32(tmp_path):
    text = "g (float[N,3,8,8] x) => (float[N,3,8,8] y) { r = Relu(x)\n y = Div(r, huge) }"
    assert halved(build(text, huge=np.float32(1e6)), tmp_path)[1] == {"huge": np.float32}
