"""The target `micro`: files of nothing but integers, which LiteRT Micro runs and Vela compiles."""

import re
from dataclasses import replace

import numpy as np
import pytest

import octavo
from octavo.config.spec import Gate
from octavo.gate.device import device_checks
from octavo.measure import makers
from octavo.measure.makers.base import Subject, ToolCheck
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import CannotRun
from octavo.runtimes.litert.file import float_operators
from octavo.runtimes.litert.runner import Program
from octavo.targets.micro import MICRO
from octavo.tracking.registry.card import card
from octavo.tracking.runs.fields import metrics
from octavo.tracking.serving.packaging import signature
from tests.pipeline.projects import write_classifier, write_digits
from tests.quantizer.nets import Net, as_feeds, swish
from tests.quantizer.test_litert import SEEDS, check, compare, quantized, saved

for module in ("ai_edge_litert", "tflite_micro", "ethosu"):
    pytest.importorskip(module)

SETTINGS = ["task=classify", "preprocess.resize=stretch", "preprocess.interpolation=nearest", "quant.target=micro"]
LIMITS = ["gate.max_drop=10", "gate.max_size=1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_digits((found := tmp_path_factory.mktemp("micro")) / "digits")
    write_classifier(found / "net.onnx")
    return found


def quantize(folder, out, *more):
    return octavo.quantize(folder / "net.onnx", folder / "digits", out, overrides=[*SETTINGS, *LIMITS, *more])


@pytest.fixture(scope="module")
def result(folder):
    return quantize(folder, folder / "net.int8.tflite", "gate.max_ram_kb=0.1")


def test_both_tools_report_and_the_gate_holds_the_ram(result):
    micro, vela = result.evaluation.tools
    assert (micro.status, vela.status, vela.off_device) == ("pass", "pass", {})
    assert micro.flash_kb == result.quantized.bytes / 1000 and 0.1 < micro.ram_kb < 100 and vela.flash_kb > 0
    assert [check.key for check in result.verdict.checks if check.status == "fail"] == ["max_ram_kb"]
    assert device_checks(Gate(max_ram_kb=100), result.evaluation.tools)[-1].status == "pass"
    assert metrics(result)["tflite-micro_ram_kb"] == micro.ram_kb and metrics(result)["vela_operators_off"] == 0


def test_the_cards_program_feeds_the_file_and_decodes_its_outputs(result, folder, monkeypatch):
    monkeypatch.chdir(folder)
    text = card(result, "net", "1", signature(ModelFile(folder / "net.int8.tflite")), "sqlite:///store.db")
    assert "zero point" in text and "of RAM" in text
    exec(re.search(r"```python\n(import numpy.*?)```", text, re.DOTALL)[1], names := {})
    program = Program((folder / "net.int8.tflite").read_bytes(), "net", 1)
    feed = {port.name: np.zeros(port.shape, np.float32) for port in program.inputs}
    (expected,) = program.decoded(feed, program.invoke(program.encoded(feed)))
    assert np.allclose(*names["outputs"].values(), expected)


def test_without_its_tools_the_file_is_unchecked(folder, tmp_path, monkeypatch):
    for name in MICRO.checked_by:
        monkeypatch.setitem(makers.TOOLS, name, replace(makers.TOOLS[name], module="not_installed"))
    verdict = quantize(folder, tmp_path / "net.tflite").verdict
    assert verdict.status == "undecided" and "unchecked by Vela" in verdict.summary
    assert "pip install tflite-micro" in verdict.summary and "pip install ethos-u-vela" in verdict.summary


@pytest.mark.parametrize(("lost", "counts"), [(2, [4]), (9, [4, 32])])
def test_a_tool_whose_few_answers_look_worse_is_judged_on_more_images(monkeypatch, lost, counts):
    def run(subject):
        seen.append(len(subject.feeds))
        return ToolCheck(status="pass", sentence="", decibels=20 - lost / len(seen), simulated_decibels=20)

    seen = []
    monkeypatch.setitem(makers.TOOLS, "vela", replace(makers.TOOLS["vela"], check=run))
    (found,) = makers.check_file(None, replace(MICRO, checked_by=("vela",)), None, iter([({}, {})] * 40))
    assert seen == counts and found.decibels == 20 - lost / len(counts)


def detector(folder, target):
    """Swishes, an excitation, an upsampling, and two heads whose decoding is the host's."""
    net = Net(size=16, batch=1)
    x = swish(net, net.conv(net.input, 16, stride=2, spread=1))
    x = net.conv(x, 16, groups=16, spread=1)
    x = net.op("Mul", x, net.op("HardSigmoid", x, alpha=1 / 6))
    x = net.op("Mul", x, net.conv(net.op("GlobalAveragePool", x), 16, 1, then="HardSigmoid"))
    small = net.op("MaxPool", net.conv(x, 16, then="Relu"), kernel_shape=[2, 2], strides=[2, 2])
    larger = net.op(
        "Resize", small, "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    x = net.op("Concat", larger, net.conv(x, 16, then="Relu6"), net.conv(x, 8), axis=1)
    heads = net.op("Mul", net.conv(x, 4, 1), 0.5), net.conv(x, 3, 1)  # a rewrite folds the product into its layer
    source = net.model(net.op("Concat", net.op("Exp", heads[0]), net.op("Sigmoid", heads[1]), axis=1))
    feeds = as_feeds(net.images(16))
    return source, heads, feeds, quantized(saved(source, feeds[0], folder), feeds, target)[0]


def test_a_detector_ends_at_its_heads_and_octavo_finishes_its_answers(tmp_path):
    source, heads, feeds, path = detector(tmp_path, "micro")
    program = Program(path.read_bytes(), path.name, 1)
    assert {each["name"] for each in program.given} == set(heads) and not float_operators(program.content, "net")
    assert {each["dtype"] for each in (*program.taken, *program.given)} == {np.int8}
    compare(source, path, feeds[:4], 20)
    micro, vela = makers.check_file(path, MICRO, tmp_path / "net.onnx", zip(feeds[:2], feeds, strict=False))
    assert (micro.status, vela.off_device) == ("pass", {}) and micro.decibels > 20

    wrong = [[np.zeros((1, 7, 8, 8), np.float32)]] * 2
    subject = Subject(path, MICRO, tmp_path / "net.onnx", feeds[:2], feeds[:2])
    assert subject.compared("A tool", wrong, "").status == "fail"


def test_operators_that_only_npus_have_in_integers_run_on_litert_micro(tmp_path):
    net = Net(size=8, batch=1)
    x = net.op("PRelu", net.conv(net.input, 8), net.random.uniform(0.1, 0.5, (8, 1, 1)))
    x = net.op("Sub", x, net.random.uniform(0.1, 0.5, (8, 1, 1)))
    weights = net.random.normal(0, 0.2, (8, 8, 4, 4)), net.random.normal(size=8)
    x = net.op("Tanh", net.op("ConvTranspose", x, *weights, strides=[2, 2], pads=[1] * 4))
    source, feeds = net.model(net.conv(x, 4)), as_feeds(net.images(16))
    path, _ = quantized(saved(source, feeds[0], tmp_path), feeds, "micro")
    assert not float_operators(path.read_bytes(), path.name)
    micro, vela = makers.check_file(path, MICRO, tmp_path / "net.onnx", zip(feeds[:2], feeds, strict=False))
    assert (micro.status, vela.status) == ("pass", "pass") and micro.decibels > 25


def test_an_operator_without_an_integer_form_is_refused_before_calibration(tmp_path):
    net = Net()
    feeds = as_feeds(net.images(2))
    path = saved(net.model(net.conv(net.op("Sin", net.conv(net.input, 8)), 4)), feeds[0], tmp_path)
    with pytest.raises(CannotRun, match=r"in integers alone: 1 Sin.*quant\.target=litert"):
        quantized(path, feeds, "micro")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_graph_gives_a_right_file_or_a_clear_refusal(tmp_path, seed):
    check(tmp_path, seed, "micro")


def test_a_constant_output_is_left_to_the_host(tmp_path):
    check(tmp_path, 0, "micro", blocks=["residual"], last="constant_too")
