"""The back end `litert`, on generated graphs and on the operators that they lack. LiteRT itself runs every file."""

import os

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo import runtimes
from octavo.config.spec import Quant, Spec
from octavo.graph.exact.trace import session
from octavo.graph.prepare import prepare
from octavo.quantizer import engines
from octavo.quantizer.backends.litert.flatbuffer import parse
from octavo.quantizer.network.steps import can_be_channelwise
from octavo.quantizer.planning.placer import Placer
from octavo.runtimes.base import CannotRun
from octavo.runtimes.litert.file import float_operators, operator_names
from octavo.runtimes.litert.runner import Program
from octavo.targets import target_named
from tests.quantizer.graphs import BLOCKS, HEADS, generate, linear, several
from tests.quantizer.nets import Net, as_feeds, decibels, swish

pytest.importorskip("ai_edge_litert")

SEEDS = range(*map(int, os.environ.get("OCTAVO_TEST_GRAPHS", "8").split(":")))
# The parts that may be refused, each with the operators that the refusal may name.
LACKING = {
    "activation": "Selu|Softplus|Softsign|Celu|Erf|Mish",
    "group_normalization": "GroupNormalization",
    "max_pool": "MaxPool with dilations",
    "resize": "Resize",
    "sequence": "SplitToSequence|ConcatFromSequence",
    "branch": "If",
    "double_precision": "Cast",
    "grid_sample": "GridSample",
    "length_by_image": "Compress|Slice",
    "recurrent": "LSTM|GRU|RNN",
}


def saved(model, feed, folder):
    onnx.save(prepare(ir.from_proto(model), feed), path := folder / "net.onnx")
    return path


def quantized(path, feeds, target="litert", **recipe):
    spec = Spec(source="net.onnx", task="generic", quant=Quant(target=target, **recipe))
    result = engines.quantize(path, feeds, engines.calibrate(path, feeds, spec), spec)
    (out := path.with_name(f"out{target_named(target).suffix}")).write_bytes(result.content)
    return out, result


def compare(source, path, feeds, floor):
    expected = [session(source).run(None, feed) for feed in feeds]
    with runtimes.load(path, "litert", threads=1) as runner:
        assert [port.name for port in runner.outputs] == [output.name for output in source.graph.output]
        found = [runner.run(feed) for feed in feeds]
    for wanted, got in zip(zip(*expected, strict=True), zip(*found, strict=True), strict=True):
        wanted, got = np.stack(wanted), np.stack(got)
        assert (wanted.shape, wanted.dtype) == (got.shape, got.dtype)
        if wanted.dtype.kind == "f":
            assert np.array_equal(wanted, got) or decibels(wanted, got) > floor
        else:
            assert (wanted == got).mean() > 0.8


def check(folder, seed, target, **parts):
    """A right file, or a refusal that names the operator. Without a target, the file is the float baseline."""
    net, source, names, sizes = generate(seed, **parts)
    images = net.images(16 if target else 2, size=sizes[0])
    feeds = as_feeds(images)
    try:
        session(source).run(None, feeds[0])
    except Exception:  # as after a pool whose shape ONNX infers wrongly
        pytest.skip("the runtime can't run the float model")
    path = saved(source, feeds[0], folder)
    try:
        if target:
            path, result = quantized(path, feeds, target)
            assert not [note for note in result.notes if "failed its check" in note], names
            assert target != "micro" or not float_operators(path.read_bytes(), path.name)
        compare(source, path, as_feeds(net.images(4, seed=2, size=sizes[0])), 15 if target else 80)
    except CannotRun as error:
        lacking = [op for name in names for op in LACKING.get(name, "").split("|") if op]
        lacking += ["in integers alone"] if target == "micro" else []
        assert any(op in str(error) for op in lacking), (names, str(error))


@pytest.mark.parametrize(("seed", "name"), list(enumerate(BLOCKS)))
def test_each_kind_of_block_is_exact_in_float(tmp_path, seed, name):
    check(tmp_path, seed, None, blocks=[name], last="feature_map")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(HEADS)))
def test_each_kind_of_output_is_exact_in_float(tmp_path, seed, name):
    check(tmp_path, seed, None, blocks=["residual"], last=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_graph_gives_a_right_file_or_a_clear_refusal(tmp_path, seed):
    check(tmp_path, seed, "litert")


def transformer(net):
    """A block of a ViT, and the end of a detector that picks its best rows."""
    x = net.op("Transpose", net.op("Reshape", net.conv(net.input, 32, 4, stride=4, pad=0), [1, 32, -1]), perm=[0, 2, 1])
    x = net.op("Concat", net.constant(net.random.normal(size=(1, 1, 32))), x, axis=1)
    y = linear(net, net.op("LayerNormalization", x, np.full(32, 1.5), np.full(32, 0.1)), 32, 96)
    y = net.op("Transpose", net.op("Reshape", y, [1, -1, 3, 2, 16]), perm=[2, 0, 3, 1, 4])
    query, key, value = (net.op("Gather", y, np.array(index)) for index in range(3))
    scores = net.op("Div", net.op("MatMul", query, net.op("Transpose", key, perm=[0, 1, 3, 2])), 4.0)
    y = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores), value), perm=[0, 2, 1, 3])
    x = net.op("Add", x, net.op("Gelu", linear(net, net.op("Reshape", y, [1, -1, 32]), 32, 32)))
    _, best = several(net, "TopK", [net.op("ReduceMax", x, [2], keepdims=0), [5]], 2, 1)
    rows = net.op("GatherElements", x, net.op("Expand", net.op("Unsqueeze", best, [2]), [1, 5, 32]), axis=1)
    return rows, net.op("Cast", net.op("Div", net.op("Mod", best, np.array(7)), np.array(2)), to=1)


def test_attention_and_picked_rows_are_exact_in_float(tmp_path):
    net = Net(batch=1, opset=20)
    source, feeds = net.model(*transformer(net)), as_feeds(net.images(2))
    compare(source, saved(source, feeds[0], tmp_path), feeds, 80)


def test_a_mobile_net_is_nhwc_and_wholly_on_xnnpack(tmp_path):
    net = Net(size=32)
    x = swish(net, net.conv(net.conv(net.input, 32, stride=2, then="Relu6"), 64, 1, spread=1))
    x = net.conv(net.conv(x, 64, 7, groups=64, then="Relu"), 48, 1)
    source, feeds = net.model(net.conv(net.op("Add", x, net.conv(x, 48)), 5)), as_feeds(net.images(16))
    path, _ = quantized(saved(source, feeds[0], tmp_path), feeds)
    compare(source, path, feeds[:4], 20)
    program = Program(path.read_bytes(), path.name, 1)
    ports = [(each["name"], each["dtype"], each["shape"].tolist()) for each in (*program.taken, *program.given)]
    assert ports == [("image", np.float32, [1, 32, 32, 3]), (source.graph.output[0].name, np.float32, [1, 16, 16, 5])]
    assert not program.off_xnnpack() and "TRANSPOSE" not in operator_names(program.model)
    assert operator_names(program.model).count("DEPTHWISE_CONV_2D") == 3
    assert path.stat().st_size < 0.45 * (tmp_path / "net.onnx").stat().st_size


def test_a_missing_operator_is_named_before_calibration_with_the_tensor_to_cut_at(tmp_path, monkeypatch):
    net = Net()
    edge = net.conv(net.input, 8)
    feeds = as_feeds(net.images(2))
    path = saved(net.model(net.conv(net.op("Softsign", edge), 4)), feeds[0], tmp_path)
    monkeypatch.delattr("octavo.quantizer.calibration.collect.calibrate")
    with pytest.raises(CannotRun, match=rf"1 Softsign.*outputs=\[\"{edge}\"\]"):
        quantized(path, feeds)


def in_integers(folder, net, *outputs, floor=25):
    """The operators of a file with every step in integers that can be. It is wholly on XNNPACK, and right."""

    def choose(placer, _):
        return placer.assess(placer.candidates, list(filter(can_be_channelwise, placer.candidates)))

    source, feeds = net.model(*outputs), as_feeds(net.images(16))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Placer, "choose", choose)
        path, result = quantized(saved(source, feeds[0], folder), feeds)
    compare(source, path, feeds[:4], floor)
    assert not [note for note in result.notes if "failed its check" in note]
    assert not Program(path.read_bytes(), path.name, 1).off_xnnpack()
    return parse(path.read_bytes())[0].operators()


def kernels(operators):
    return [each.inputs[1].shape for each in operators if each.code == "CONV_2D"]


@pytest.mark.parametrize(("kernel", "pad", "taps"), [(3, 1, 2), (3, 0, 2), (6, 2, 3), (7, 3, 4)])
def test_a_strided_first_layer_reads_two_pixels_at_each_tap(tmp_path, kernel, pad, taps):
    net = Net()
    found = in_integers(tmp_path, net, net.conv(net.input, 16, kernel, stride=2, pad=pad))
    assert kernels(found) == [(16, kernel, taps, 6)]


def test_the_parts_of_a_concat_become_the_taps_of_its_reader(tmp_path):
    net = Net(size=9)
    parts = [net.conv(net.input, 16, then="Relu") for _ in range(3)]
    assert kernels(in_integers(tmp_path, net, net.conv(net.op("Concat", *parts, axis=1), 8, 1)))[-1] == (8, 3, 1, 16)


def test_resizes_multipliers_and_swishes_by_channel_stay_on_xnnpack(tmp_path):
    net = Net(size=12)
    x = swish(net, net.conv(net.input, 8, spread=1))
    x = net.conv(net.op("Mul", x, net.op("HardSigmoid", x, alpha=1 / 6)), 24, groups=8)
    x = net.op("Resize", net.conv(x, 6, groups=3), "", [1.0, 1.0, 2.0, 3.0])
    in_integers(tmp_path, net, net.conv(x, 4), floor=20)


def test_a_box_decoder_takes_its_softmax_along_the_cells_and_transposes_only_bytes(tmp_path):
    net = Net(size=36, batch=1)
    x = net.conv(net.input, 16, then="Relu")
    heads = (net.op("Reshape", net.conv(x, 32, 1, stride=stride), [1, 32, -1]) for stride in (1, 2))
    bins = net.op("Transpose", net.op("Reshape", net.op("Concat", *heads, axis=2), [1, 4, 8, -1]), perm=[0, 2, 1, 3])
    mean = net.op("Conv", net.op("Softmax", bins, axis=1), np.arange(8.0).reshape(1, 8, 1, 1))
    found = in_integers(tmp_path, net, net.op("Reshape", mean, [1, 4, -1]), floor=20)
    assert "SOFTMAX" not in [each.code for each in found]
    assert {each.outputs[0].dtype for each in found if each.code == "TRANSPOSE"} == {"int8"}


def test_a_deep_layer_between_floats_can_multiply_in_integers(tmp_path, monkeypatch):
    monkeypatch.setattr(Placer, "choose", lambda self, _: self.assess((), row_rounded=self.candidates))
    net = Net(size=4)
    source = net.model(net.conv(net.conv(net.conv(net.input, 256, then="Relu"), 128, 1, then="Relu6"), 4))
    path, _ = quantized(saved(source, (feeds := as_feeds(net.images(16)))[0], tmp_path), feeds)
    compare(source, path, feeds[:4], 25)
    (product,) = (each for each in parse(path.read_bytes())[0].operators() if each.code == "FULLY_CONNECTED")
    assert [each.dtype for each in (*product.inputs[:2], *product.outputs)] == ["float32", "int8", "float32"]
