"""Files for ONNX Runtime on Arm."""

import onnx
import onnx_ir as ir
import pytest

from octavo.graph.exact.edit import constant
from tests.quantizer.nets import Net, decibels, exactly, mobile_net, quantize, run, run_engine
from tests.references.measure import real_model
from tests.targets.arm import on_arm


def test_activations_are_int8_and_weights_take_the_full_range():
    net, model = mobile_net()
    graph = ir.from_proto(quantize(model, net.images(8), target="arm64")[1].model).graph
    assert {constant(node, 2).dtype.name for node in graph if node.op_type == "QuantizeLinear"} == {"int8"}
    weights = [constant(node, 0) for node in graph if node.op_type == "DequantizeLinear"]
    assert {int(abs(each).max()) for each in weights if each is not None and each.ndim == 4} == {127}


@pytest.mark.parametrize(("inputs", "kernel", "padded"), [(64, 3, 80), (64, 1, 72), (48, 3, 72)])
def test_outputs_are_padded_to_sixteens_only_for_the_direct_kernel(inputs, kernel, padded):
    net = Net(inputs, 32)
    model = net.model(net.conv(net.conv(net.input, 72, kernel, then="Relu"), 128))
    graph = ir.from_proto(quantize(model, net.images(4), target="arm64")[1].model).graph
    first = next(node for node in graph if node.op_type == "Conv")
    assert len(constant(first.inputs[1].producer(), 0)) == padded


def test_under_emulation_it_answers_as_on_x86_and_from_integer_kernels(tmp_path):
    net, model = mobile_net()
    result, images = quantize(model, net.images(16), target="arm64")[1], net.images(8, seed=3)
    found, operators = on_arm(result.model, images, tmp_path)
    expected, here = run(model, images)[0], exactly(result.model, [{"image": image} for image in images])
    assert (
        decibels(expected, found) == pytest.approx(decibels(expected, here), abs=1) and decibels(expected, found) > 25
    )
    assert operators["QLinearConv"] == sum(layer.quantized and layer.op == "Conv" for layer in result.layers) >= 8


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(("name", "scored"), [("mobilenetv2", 32), ("yolox_nano", 8)])
def test_a_real_model_scores_within_1_db_of_x86_under_emulation(name, scored, tmp_path):
    """The two CPUs round differently. On only 4 images, that alone can move a classifier's score by over 1 dB."""
    path, spec, feeds = real_model(name, more_images=scored)
    spec = spec.model_copy(update={"quant": spec.quant.model_copy(update={"target": "arm64"})})
    calibration, scoring = feeds[:-scored], feeds[-scored:]
    result = run_engine(path, calibration, spec)
    found, operators = on_arm(result.model, [next(iter(feed.values())) for feed in scoring], tmp_path)
    expected = exactly(onnx.load(path), scoring)
    assert decibels(expected, found) == pytest.approx(decibels(expected, exactly(result.model, scoring)), abs=1)
    assert operators["QLinearConv"] >= 0.9 * sum(layer.quantized and layer.op == "Conv" for layer in result.layers) > 30
