"""Blocks of today's models, through the real planner and onto the runtime's fused kernels."""

import numpy as np
import onnx_ir as ir
import pytest

from octavo.graph.exact.convolution import Conv
from octavo.graph.prepare import prepare
from octavo.quantizer.backends.onnx import steps
from octavo.quantizer.planning import layout
from tests.quantizer.nets import Net, as_feeds, decibels, mobile_net, quantize, run
from tests.quantizer.test_engine import kernels

WIDE = 128


def gelu(net, x, halved):
    gate = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)
    if halved == "gate":
        return net.op("Mul", x, net.op("Mul", gate, 0.5))
    return (
        net.op("Mul", net.op("Mul", x, 0.5), gate) if halved == "input" else net.op("Mul", net.op("Mul", x, gate), 0.5)
    )


def linear(net, x, inputs, outputs):
    return net.op("Add", net.op("MatMul", x, net.random.normal(0, inputs**-0.5, (inputs, outputs))), np.ones(outputs))


def quantized(net, y):
    images = net.images(16)
    model = prepare(ir.from_proto(net.model(y)), as_feeds(images)[0])
    result = quantize(model, images, target="x86-vnni", weights="uint8")[1]
    assert decibels(run(model, images)[0], run(result.model, images)[0]) > 25
    return result


@pytest.mark.parametrize("halved", ["gate", "input", "product"])
@pytest.mark.parametrize("as_convolutions", [False, True])
def test_a_convnext_block_runs_its_products_in_integers_and_one_gelu_between(tmp_path, halved, as_convolutions):
    net = Net(WIDE, 12)
    x = net.op("Transpose", net.conv(net.input, WIDE, 7, groups=WIDE), perm=[0, 2, 3, 1])
    x = net.op("LayerNormalization", x, np.geomspace(0.1, 3, WIDE), np.linspace(-1, 1, WIDE))
    if as_convolutions:
        y = net.conv(gelu(net, net.conv(net.op("Transpose", x, perm=[0, 3, 1, 2]), 4 * WIDE, 1), halved), WIDE, 1)
    else:
        y = linear(net, gelu(net, linear(net, x, WIDE, 4 * WIDE), halved), 4 * WIDE, WIDE)
        y = net.op("Transpose", y, perm=[0, 3, 1, 2])
    result = quantized(net, net.op("Add", y, net.input))
    found = kernels(result.model, tmp_path)
    assert (found["QGemm"] + found["QLinearConv"], found["Gelu"], found["Erf"]) == (2, 1, 0)
    (norm,) = (node for node in ir.from_proto(result.model).graph if node.op_type == "LayerNormalization")
    assert "Mul" not in {user.op_type for user in norm.successors()}  # each channel's scale is in its own


def test_an_lstms_weights_are_stored_in_8_bits():
    net = Net(64, 8)
    steps = net.op("Transpose", net.op("Reshape", net.input, [0, 64, -1]), perm=[2, 0, 1])
    weights = (net.random.normal(0, 0.1, (1, 4 * 64, 64)) for _ in range(2))
    result = quantized(net, y := net.op("LSTM", steps, *weights, hidden_size=64))
    assert result.model.ByteSize() < 0.35 * net.model(y).ByteSize() and "in float" in result.notes[0]


@pytest.mark.parametrize(("target", "exact"), [("portable", False), ("x86-vnni", True), ("accelerator", True)])
def test_layers_are_fitted_to_the_sums_of_the_target_and_not_of_this_cpu(monkeypatch, target, exact):
    asked, session = set(), steps.session
    monkeypatch.setattr(steps, "session", lambda part, exact_sums: asked.add(exact_sums) or session(part))
    net, model = mobile_net()
    quantize(model, net.images(4), target=target)
    assert asked == {exact}


def test_a_rewrite_that_breaks_the_model_gives_a_plainer_file_and_a_note(monkeypatch):
    def spoil(graph, *_):
        conv = Conv.of(next(node for node in graph if node.op_type == "Conv"))
        conv.update(-conv.weight, conv.bias)
        return {}

    monkeypatch.setattr(layout, "pad_channels", spoil)
    net, model = mobile_net()
    images = net.images(8)
    result = quantize(model, images, target="accelerator")[1], quantize(model, images)[1]
    assert not result[0].notes and result[1].notes[0].startswith("Only convolutions and matrix products")
    assert decibels(run(model, images)[0], run(result[1].model, images)[0]) > 20
