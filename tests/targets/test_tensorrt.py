"""Each of TensorRT's documented rules for explicit quantization, on the written graph."""

import numpy as np
import onnx_ir as ir
import pytest

from octavo.graph.exact.edit import constant
from octavo.graph.exact.trace import session
from tests.quantizer.nets import decibels, mobile_net, quantize
from tests.quantizer.test_integer_only import made, uneven_net

PAIR = ("QuantizeLinear", "DequantizeLinear")


@pytest.fixture(scope="module")
def written():
    """From a recipe that asks for all that TensorRT lacks."""
    _, model = mobile_net()
    pixels = np.random.default_rng(0).integers(0, 256, (24, 1, 32, 32, 3), np.uint8)
    images = list(pixels.transpose(0, 1, 4, 2, 3) / np.float32(255))
    result = quantize(model, images[:16], target="tensorrt", per_channel=False, weights="uint8", input="uint8")[1]
    return model, result.model, images[16:], pixels[16:]


@pytest.fixture(scope="module")
def graph(written):
    return ir.from_proto(written[1]).graph


def nodes(graph, *ops):
    found = [node for node in graph if node.op_type in ops]
    assert found
    return found


def users(node):
    return sorted(user.op_type for user in node.successors())


def test_it_answers_as_float_does(written):
    model, quantized, images, pixels = written
    (expected,) = session(model).run(None, {"image": np.concatenate(images)})
    assert decibels(expected, session(quantized, exact_sums=True).run(None, {"image": np.concatenate(pixels)})[0]) > 25


def test_every_pair_is_int8_with_a_zero_point_of_0_and_a_positive_scale(graph):
    for node in nodes(graph, *PAIR):
        assert constant(node, 2).dtype == np.int8 and not constant(node, 2).any() and (constant(node, 1) > 0).all()


def test_an_activation_has_one_scale_which_its_two_halves_share(graph):
    for node in nodes(graph, "QuantizeLinear"):
        assert set(users(node)) == {"DequantizeLinear"}
        assert {constant(each, 1).item() for each in node.successors()} == {constant(node, 1).item()}


def test_weights_have_a_scale_for_each_output_and_biases_are_float(graph):
    for node in nodes(graph, "Conv", "Gemm"):
        source, weights = (value.producer() for value in node.inputs[:2])
        if weights is None:  # a layer that is left to half precision
            continue
        axis = 0 if node.op_type == "Conv" else 1
        assert (source.op_type, weights.op_type, weights.attributes["axis"].value) == (PAIR[1], PAIR[1], axis)
        assert constant(weights, 1).shape == (constant(weights, 0).shape[axis],) and constant(weights, 0).min() > -128
        assert constant(node, 2).dtype == np.float32


def test_the_sensitive_layers_have_no_pair_on_their_input_or_weights_and_the_largest_has():
    _, graph, closeness = made(*uneven_net(), target="tensorrt")
    _, depthwise, *_, largest, _ = nodes(graph, "Conv")
    assert depthwise.inputs[0].producer().op_type == "Mul" and constant(depthwise, 1).dtype == np.float32
    assert largest.inputs[0].producer().op_type == largest.inputs[1].producer().op_type == PAIR[1] and closeness > 25


def test_no_operator_is_an_integer_one(graph):
    assert not [node.op_type for node in graph if "QLinear" in node.op_type or "Integer" in node.op_type or node.domain]


def test_the_pixels_are_cast_before_anything_else_touches_them(graph):
    assert [user.op_type for user in graph.inputs[0].consumers()] == ["Cast"]


def test_nothing_is_rounded_between_a_convolution_its_sum_and_its_activation(graph):
    for node in nodes(graph, "Add"):
        assert sorted(value.producer().op_type for value in node.inputs) == ["Conv", "DequantizeLinear"]
    for node in nodes(graph, "Relu", "Clip", "Sigmoid", "HardSigmoid"):
        assert node.inputs[0].producer().op_type in ("Conv", "Add")
    for node in nodes(graph, "Sigmoid", "HardSigmoid"):
        assert users(node) == ["Mul"]


@pytest.mark.parametrize("per_channel", [True, False])
def test_weights_alone_are_int8_too(per_channel):
    net, model = mobile_net()
    recipe = {"mode": "weights", "weights": "uint8", "per_channel": per_channel}
    graph = ir.from_proto(quantize(model, net.images(4), target="tensorrt", **recipe)[1].model).graph
    for node in nodes(graph, "DequantizeLinear"):
        assert constant(node, 0).dtype == constant(node, 2).dtype == np.int8 and not constant(node, 2).any()
