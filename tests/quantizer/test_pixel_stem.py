"""`quant.input: uint8`: the first convolution reads the pixels themselves."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.config.spec import Preprocess
from octavo.datasets.images.preprocess import normalize
from octavo.graph.exact.trace import session
from octavo.quantizer.backends.onnx.saturation import saturating_layers
from tests.quantizer.nets import Net, decibels, quantize

SCALINGS = [
    {},
    {"mean": 0.5, "std": 0.5},
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"channels": "bgr", "divide": 1, "mean": (104, 117, 123)},
]


def photographs(count, size, seed):
    return np.random.default_rng(seed).integers(0, 256, (count, *size, 3), np.uint8)


def check(net, x, scaling, size, layout="nhwc", **recipe):
    """Gives the result, after holding it against float on new images."""
    model = net.model(net.conv(net.op("Relu", x), 8, 1))

    def inputs(pixels):
        return np.ascontiguousarray(normalize(pixels, Preprocess(**scaling)).transpose(0, 3, 1, 2))

    images = list(inputs(photographs(16, size, 0))[:, None])
    _, result = quantize(model, images, preprocess=scaling, input="uint8", layout=layout, **recipe)
    pixels = photographs(2, size, 1)
    runner = session(result.model, exact_sums="target" in recipe)
    (found,) = runner.run(None, {"image": pixels if layout == "nhwc" else pixels.transpose(0, 3, 1, 2)})
    (expected,) = session(model).run(None, {"image": inputs(pixels)})
    # The rim is held apart, since wrong padding would spoil only that.
    assert min(decibels(expected, found), decibels(expected[..., 0], found[..., 0])) > 25
    return result


@settings(max_examples=20)
@given(
    st.sampled_from([(3, 2, 1), (3, 1, 1), (6, 2, 2), (7, 2, 3), (3, 2, 0), (4, 4, 0), (5, 3, 2)]),
    st.sampled_from(SCALINGS),
    st.sampled_from([16, 22, 31, "side"]),
    st.sampled_from(["nhwc", "nchw"]),
)
def test_no_float_tensor_comes_before_the_first_convolution(window, scaling, side, layout):
    net, (kernel, stride, pad) = Net(size=side), window
    x = net.conv(net.input, 16, kernel, stride=stride, pad=pad)
    result = check(net, x, scaling, (20, 20) if side == "side" else (side, side), layout)
    model = ir.from_proto(result.model)
    before = [node.op_type for node in model.graph]
    before = before[: before.index("QLinearConv")]
    assert not {"Cast", "QuantizeLinear", "DequantizeLinear"} & {
        node.op_type for node in model.graph[: len(before)] if not node.inputs[0].is_initializer()
    }
    assert "Cast" not in {user.op_type for user in model.graph.inputs[0].consumers()}
    assert saturating_layers(model) == []


def test_normalising_inside_the_model_is_taken_in_too():
    net = Net()
    x = net.op("Div", net.op("Sub", net.input, np.reshape([0.4, 0.5, 0.6], (1, 3, 1, 1))), 0.25)
    result = check(net, net.conv(x, 16), {}, (16, 16))
    assert not result.notes and "Sub" not in {node.op_type for node in result.model.graph.node}


@pytest.mark.parametrize("recipe", [{"exclude": ["Conv0"]}, {"mode": "weights"}, {"target": "accelerator"}], ids=str)
def test_where_no_integer_kernel_can_read_them_the_pixels_are_normalised_in_float(recipe):
    net = Net()
    result = check(net, net.conv(net.input, 16), SCALINGS[2], (16, 16), **recipe)
    assert any("normalised in float" in note for note in result.notes) == ("exclude" in recipe)
