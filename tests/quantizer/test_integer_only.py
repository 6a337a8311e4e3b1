"""Files for a target that allows no float: what they hold, and what keeps their answers."""

import numpy as np
import onnx_ir as ir
import pytest

from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.graph.exact.edit import constant
from octavo.graph.probe import CheckFailed
from octavo.quantizer import build, engines, verify
from octavo.quantizer.planning import parts, scales
from tests.graph.exact.test_parts import excited
from tests.quantizer.nets import Net, as_feeds, decibels, exactly, quantize, swish

PAIR = ("QuantizeLinear", "DequantizeLinear")


def uneven_net():
    """A few of its first channels are hundreds of times narrower than the rest, and count as much."""
    net, sizes = Net(size=24), np.repeat([0.02, 10], 4)[:, None, None, None]
    x = net.op("Conv", net.input, sizes * net.random.normal(0, 0.3, (8, 3, 3, 3)), channels=8)
    x = net.op("Conv", swish(net, x, "HardSigmoid"), net.random.normal(0, 0.3, (8, 1, 3, 3)) / sizes, group=8)
    x = net.conv(net.conv(excited(net, net.op("Relu", x)), 32, then="Relu"), 32, then="Relu")
    return net, net.model(net.conv(x, 8, 1))


def made(net, model, **recipe):
    """The result, its graph, and its closeness to float."""
    result = quantize(model, net.images(24), **{"target": "accelerator"} | recipe)[1]
    feeds = as_feeds(net.images(8, seed=2))
    return result, ir.from_proto(result.model).graph, decibels(exactly(model, feeds), exactly(result.model, feeds))


def in_float(graph):
    """The operators that don't stand between a DequantizeLinear and a QuantizeLinear."""
    return [
        node.op_type
        for node in graph
        if node.op_type not in PAIR
        if not (node.inputs[0].producer() and node.inputs[0].producer().op_type == PAIR[1])
        or [user.op_type for user in node.successors()] != [PAIR[0]]
    ]


def bits(conv):
    return 8 * constant(conv.inputs[0].producer(), 2).itemsize


@pytest.fixture(scope="module")
def uneven():
    return made(*uneven_net())


def test_every_operator_reads_and_writes_integers_with_one_scale(uneven):
    result, graph, _ = uneven
    assert not in_float(graph) and not result.notes
    assert {constant(node, index).size for node in graph if node.op_type == PAIR[0] for index in (1, 2)} == {1}


def test_a_last_matrix_product_writes_integers_and_the_result_names_what_the_host_gets():
    net = Net()
    result, graph, _ = made(net, net.model(net.op("Softmax", net.classifier(net.conv(net.input, 16, then="Relu")))))
    assert in_float(graph) == ["Softmax"] and result.notes[0].endswith("left to the host in float: 1 Softmax.")


@pytest.mark.parametrize("recipe", [{}, {"per_channel": False}, {"int16": True}], ids=str)
def test_the_other_operators_that_npus_have_are_in_integers_too(recipe):
    net = Net()
    x = net.op("PRelu", net.conv(net.op("Sub", net.input, 0.5), 8), net.random.uniform(0, 0.5, (8, 1, 1)))
    x = net.op("Resize", net.op("Tanh", x), "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    weight, bias = net.random.normal(0, 0.3, (8, 2, 2, 2)), net.random.normal(0, 0.3, 4)
    model = net.model(net.op("ConvTranspose", x, weight, bias, group=2, strides=[2, 2]))
    _, graph, closeness = made(net, model, **recipe)
    assert not in_float(graph) and closeness > 25
    assert {value.producer().op_type for value in graph[-3].inputs} == {PAIR[1]}


def test_an_operator_in_float_between_the_layers_is_listed_for_the_gate():
    net = Net()
    result = made(net, net.model(net.conv(net.op("Sin", net.conv(net.input, 8)), 8)))[0]
    assert [layer.name for layer in result.layers if not layer.quantized] == ["Sin1"]


def test_parting_uneven_channels_keeps_more_for_no_more_weights(uneven, monkeypatch):
    monkeypatch.setattr(parts, "MOST_GROUPS", 1)
    (_, whole, before), (_, parted, after) = made(*uneven_net()), uneven
    weights = [sum(constant(n.inputs[1].producer(), 0).size for n in g if n.op_type == "Conv") for g in (whole, parted)]
    assert weights[0] == weights[1] and after > before + 2 and after > 25


def test_twins_in_unread_channels_keep_more(monkeypatch):
    net = Net()
    weight = net.random.normal(size=(16, 8, 1, 1))
    weight[:, 4:], weight[:, 1] = 0, -weight[:, 0]  # the answer is a small difference of two large channels
    first = net.random.normal(0, 0.3, (1, 3, 3, 3)) + net.random.normal(0, 0.02, (8, 3, 3, 3))
    x = net.op("Relu", net.op("Conv", net.input, first * np.array([1, 1, 0, 0, 1, 1, 1, 1])[:, None, None, None]))
    model = net.model(net.op("Conv", x, weight))
    twinned = made(net, model)[2]
    monkeypatch.setattr(build, "twin_sensitive_channels", lambda *given: given)
    assert twinned > made(net, model)[2] + 1


@pytest.mark.parametrize("ending", ["layer", "padded window", "pool"])
def test_residual_sums_carry_a_zero_point_for_each_channel_where_their_readers_can_take_it_off(monkeypatch, ending):
    net = Net()

    def one_sided(x):
        """Half of its channels lie above zero, and half below."""
        weight = abs(net.random.normal(0, 0.3, (8, 8, 1, 1))) * np.repeat([1, -1], 4)[:, None, None, None]
        return net.op("Conv", net.conv(x, 8, 1, then="Relu"), weight)

    x = one_sided(net.input)
    for _ in range(3):
        x = net.op("Add", x, one_sided(x))
    x = net.op("GlobalAveragePool", x) if ending == "pool" else x
    model = net.model(net.conv(x, 8, 3 if ending == "padded window" else 1))
    centred = made(net, model)
    monkeypatch.setattr(scales, "centring_offsets", lambda *_: {})
    plain = made(net, model)

    def steps(graph):
        return np.array([constant(node.successors()[0], 1) for node in graph if node.op_type == "Add"])

    assert centred[2] > plain[2] - 0.5 and centred[2] > 25 and not in_float(centred[1])
    assert (steps(centred[1]) < 0.7 * steps(plain[1])).all() == (ending == "layer")


@pytest.mark.parametrize("then", [None, "Relu"])
def test_an_addend_that_ends_in_relus_keeps_its_zero_where_they_clip(then):
    net = Net()
    joined = net.op("Concat", *(net.conv(net.input, 4, then="Relu") for _ in range(2)), axis=1)
    assert made(net, net.model(net.conv(net.op("Add", joined, net.conv(net.input, 8, then=then)), 8, 1)))[2] > 30


def test_a_classifiers_logits_get_a_finer_step_than_the_very_lowest_would_leave():
    net = Net()
    model, images = net.model(net.classifier(net.conv(net.input, 16, then="Relu"), 200)), net.images(64)
    images[0] = 4 * images[0]
    feeds, steps = as_feeds(images[1:]), {}
    for task in "generic", "classify":
        written = quantize(model, images, task, target="accelerator")[1].model
        steps[task] = constant(ir.from_proto(written).graph[-1], 1)
    assert steps["classify"] < 0.9 * steps["generic"]
    assert decibels(exactly(model, feeds), exactly(written, feeds)) > 20


def test_class_scores_spend_no_levels_on_logits_that_the_hosts_sigmoid_cannot_tell_apart():
    net = Net()
    x = net.conv(net.input, 8, then="Relu")
    heads = [net.op("Conv", x, net.random.normal(0, 3, (4, 8, 1, 1)), np.full(4, -40.0)) for _ in range(2)]
    rows = net.op("Transpose", net.op("Reshape", net.op("Concat", *heads, axis=1), [0, 8, -1]), perm=[0, 2, 1])
    boxes, scores = net.split(rows, [4, 4], axis=2)
    graph = made(net, net.model(net.op("Concat", boxes, net.op("Sigmoid", scores), axis=2)))[1]
    pairs = [node.successors()[0] for node in graph if node.op_type == "Conv"][1:]
    lowest = [-float(constant(pair, 1) * constant(pair, 2)) for pair in pairs]
    assert lowest[0] < -40 and -20 < lowest[1] < -11


@pytest.mark.parametrize(("activations", "wide"), [("uint8", "uint16"), ("int8", "int16")])
def test_int16_goes_to_the_sensitive_layers_and_most_work_stays_in_8_bits(uneven, activations, wide):
    result, graph, closeness = made(*uneven_net(), int16=True, activations=activations)
    convolutions = [node for node in graph if node.op_type == "Conv"]
    largest = max(convolutions, key=lambda node: constant(node.inputs[1].producer(), 0).size)
    assert (bits(convolutions[0]), bits(largest)) == (16, 8) and "16-bit activations" in result.notes[0]
    assert {constant(node, 2).dtype.name for node in graph if node.op_type == PAIR[0]} == {activations, wide}
    assert closeness > (uneven[2] + 2 if activations == "uint8" else 25)


@pytest.mark.parametrize("recipe", [{}, {"target": "tensorrt"}, {"target": "accelerator", "mode": "weights"}], ids=str)
def test_int16_is_refused_where_there_is_none(recipe):
    engines.check(Quant(int16=False, **recipe))
    with pytest.raises(OctavoError, match="int16=true"):
        engines.check(Quant(int16=True, **recipe))


def test_a_fallback_stays_in_integers(monkeypatch):
    def fail(*_):
        raise CheckFailed("it is broken")

    net, model = uneven_net()
    monkeypatch.setattr(build, "part_by_range", fail)
    result, graph, _ = made(net, net.model(net.conv(swish(net, net.conv(net.input, 8)), 8)))
    assert not in_float(graph) and result.notes[0].startswith("No layer is parted")
    monkeypatch.setattr(verify.Verifier, "check", fail)
    with pytest.raises(OctavoError, match="This target allows no float"):
        made(net, model)
