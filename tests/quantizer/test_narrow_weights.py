"""`quant.weights: int4`, run in the real ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.graph.exact.trace import session
from octavo.quantizer import engines
from tests.quantizer import detectors
from tests.quantizer.nets import Net, quantize
from tests.quantizer.test_engine import BLOCKS, all_in_integers, chain, closeness, kernels, quantized  # noqa: F401

pytestmark = pytest.mark.usefixtures("all_in_integers")
ENDS = {"input": "uint8", "output": "answers"}
RECIPES = [
    {},
    {"per_channel": False},
    {"activations": "int8"},
    {"target": "arm64"},
    {"target": "x86-vnni"},
    {"target": "accelerator"},
    {"mode": "weights"},
    {"mode": "dynamic"},
]


def narrow_weights(model):
    return [each for each in model.graph.initializer if each.data_type == onnx.TensorProto.INT4 and len(each.dims) > 1]


def deep():
    net = Net()
    x = net.input
    for _ in range(6):
        x = net.conv(x, 32, then="Relu")
    return net, net.model(net.classifier(x))


@settings(max_examples=8)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3), st.sampled_from(RECIPES), st.integers(0, 99))
def test_generated_networks_stay_close(names, recipe, seed):
    net, model = chain(names, seed)
    result = quantized(model, net.images(48), weights="int4", **recipe)
    assert narrow_weights(result.model) and closeness(net, model, result) > 10


@pytest.mark.parametrize("recipe", [{}, {"target": "arm64"}, {"mode": "weights"}], ids=str)
def test_the_file_is_smaller_and_runs_on_the_kernels_of_int8(recipe, tmp_path):
    net, model = deep()
    wide, narrow = (quantized(model, net.images(16), weights=name, **recipe).model for name in ("int8", "int4"))
    assert narrow.ByteSize() < 0.7 * wide.ByteSize() and not narrow_weights(wide)
    assert kernels(narrow, tmp_path) == kernels(wide, tmp_path)


def test_int8_activations_load_where_they_go_on_in_float():
    net, model = chain(["pools", "pad and slice"])
    result = quantized(model, net.images(8), weights="int4", target="arm64", exclude=["MaxPool", "Slice"])
    assert narrow_weights(result.model) and closeness(net, model, result) > 15


@pytest.mark.parametrize("target", ["portable", "accelerator"])
def test_a_file_can_take_pixels_and_give_answers(target):
    net, model = detectors.yolov8()
    _, result = quantize(model, net.images(8), "detect", "yolov8", weights="int4", target=target, **ENDS)
    assert narrow_weights(result.model) and [each.name for each in result.model.graph.output] == ["detections"]
    assert session(result.model).get_inputs()[0].type == "tensor(uint8)"


@pytest.mark.parametrize("int16", [False, True])
def test_a_compiler_finds_them_straight_behind_a_dequantize_linear(int16):
    net, model = deep()
    _, result = quantize(model, net.images(16), "generic", weights="int4", target="accelerator", int16=int16)
    written = result.model
    names = {each.name for each in narrow_weights(written)}
    assert closeness(net, model, result) > 12
    assert {node.op_type for node in written.graph.node if names.intersection(node.input)} == {"DequantizeLinear"}


def test_the_layer_that_they_would_ruin_keeps_eight_bits():
    net = Net()
    x = net.conv(net.input, 32, then="Relu")
    branches = [net.conv(x, 32) for _ in range(6)]
    model = net.model(net.op("Sum", *branches[:3], net.op("Mul", branches[3], np.float32(30)), *branches[4:]))
    loud = next(node.name for node in model.graph.node if branches[3] in node.output)
    result = quantized(model, net.images(16), weights="int4")
    assert [layer.name for layer in result.layers[1:] if not layer.narrow] == [loud]
    assert "5 of 7 layers, which hold 82% of the weights, have int4 weights." in result.notes


@pytest.mark.parametrize("recipe", [{"target": "tensorrt"}, {"engine": "onnxruntime"}, {"mode": "fp16"}], ids=str)
def test_what_has_no_such_weights_refuses_the_key(recipe):
    with pytest.raises(OctavoError, match=f"{next(iter(recipe.values()))}.* has no .*weights=int4"):
        engines.check(Quant(weights="int4", **recipe))
