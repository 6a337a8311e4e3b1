"""For each kind of failure, the line that the verdict gives is run as it stands, and does better on what failed."""

import json
import shlex

import numpy as np
import onnx
import pytest
from PIL import Image

import octavo
from octavo.config.spec import Spec
from octavo.gate.actions import actions
from octavo.gate.evidence import Evidence
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.measure.result import Result
from octavo.pipeline.retry import NextExperiment
from tests.gate.test_gate import GOOD, around
from tests.pipeline.projects import Project
from tests.quantizer.nets import Net

LENIENT = ("gate.min_speedup=0", "gate.min_sqnr=0", "gate.max_size=1")


@pytest.fixture
def user(tmp_path, monkeypatch):
    """With noise for images, and a model whose channels differ a thousandfold."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my images").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (60, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "my images" / f"{index}.png")
    net = Net()
    x = net.conv(net.conv(net.input, 64, then="Relu"), 64, then="Relu", spread=3)
    sizes = np.linalg.norm(onnx.numpy_helper.to_array(net.constants[-2]).reshape(64, -1), axis=1)
    x = net.op("Conv", x, net.random.normal(size=(64, 1, 3, 3)) / sizes[:, None, None, None], group=64)
    onnx.save(net.model(net.conv(net.conv(net.op("Relu", x), 64, then="Relu"), 8, 1)), "net.onnx")
    return Project(tmp_path)


def first_and_next(user, key, *settings):
    first = octavo.quantize("net.onnx", "my images", "out.onnx", overrides=["quant.samples=32", *LENIENT, *settings])
    action = first.verdict.actions[0]
    assert key in [check.key for check in first.verdict.checks if check.status != "pass"]
    words = shlex.split(action.lines[-1])
    return first, Result.model_validate(json.loads(user.run(*words, "--json", status=(0, 3))))


@pytest.mark.parametrize(
    "recipe",
    [
        ["quant.engine=onnxruntime"],
        ["quant.per_channel=false"],
        [],
        ["quant.search=true"],
        ["quant.mode=weights"],
        ["quant.weights=int4"],
        ["quant.target=accelerator"],
    ],
    ids=str,
)
def test_after_a_loss_of_accuracy(user, recipe):
    before, after = first_and_next(user, "min_sqnr", "gate.min_sqnr=90", *recipe)
    assert after.score.value > before.score.value


def test_after_a_nan(user):
    net = Net()
    x = net.op(
        "Sigmoid",
        net.op("Sub", net.conv(net.conv(net.input, 64, then="Relu"), 64), np.geomspace(1, 9, 64)[:, None, None]),
    )
    onnx.save(net.model(net.op("Log", net.op("Mul", x, x))), "net.onnx")
    before, after = first_and_next(user, "not_finite", "quant.engine=onnxruntime")
    assert before.evaluation.not_finite and not after.evaluation.not_finite


@pytest.mark.parametrize("recipe", [["quant.exclude=Conv"], ["quant.mode=fp16"], []], ids=str)
def test_after_too_large_a_file(user, recipe):
    before, after = first_and_next(user, "max_size", "gate.max_size=0.1", *recipe)
    assert after.size_ratio < before.size_ratio


def test_after_a_slow_file_the_next_one_has_more_of_its_work_on_integer_kernels(user):
    """No test may depend on the clock, so the limit is one that no file keeps, and the kernels are counted."""
    before, after = first_and_next(user, "min_speedup", "gate.min_speedup=1000", "quant.mode=dynamic")
    assert (
        before.benchmark.quantized_profile.integer_share < 0.1 < 0.8 < after.benchmark.quantized_profile.integer_share
    )


def lines_for(speed, host=None, **quant):
    spec = Spec(source="net.onnx", task="classify", quant=quant)
    verdict = decide(spec, evidence := Evidence(GOOD, speed, 0.26))
    return verdict, [
        line for action in actions(spec, verdict, evidence, NextExperiment("net", host)) for line in action.lines
    ]


@pytest.mark.parametrize("gain", [1.0, 3.0])
def test_a_missed_speed_on_the_built_in_plan_gives_the_two_lines_that_measure_the_machine(gain):
    assert lines_for(Speed(around(0.9, 0.01), "x86-avx2", gain), host="pi")[1] == [
        "octavo machine -o machine.json --host pi",
        "dvc exp run -S ++models.net.quant.machine=machine.json",
    ]


@pytest.mark.parametrize("speedup", [0.2, 3.0])
@pytest.mark.parametrize("target", ["arm64", "tensorrt"])
def test_away_from_its_machine_a_files_speed_is_undecided_with_the_line_that_settles_it(target, speedup):
    verdict, lines = lines_for(Speed(around(speedup, 0.01), "x86-vnni", 3.0), target=target)
    assert (verdict.status, verdict.eligible, lines) == (
        "undecided",
        True,
        ["dvc exp run -S ++benchmark.host=USER@HOST"],
    )


@pytest.mark.parametrize(
    ("target", "there"), [("arm64", ("arm-dotprod", 3.0)), ("tensorrt", ("arm", None, "Tensorrt"))]
)
def test_on_its_own_machine_it_is_judged(target, there):
    found = [lines_for(Speed(around(speedup, 0.01), *there), target=target)[0].status for speedup in (0.8, 2)]
    assert found == ["fail", "pass"]


def test_from_python_objects_the_line_is_python(user):
    model = onnx.load("net.onnx")
    data = np.random.default_rng(0).random((40, 3, 16, 16), np.float32)
    first = octavo.quantize(
        model, data, "out.onnx", overrides=[*LENIENT, "gate.min_sqnr=90", "quant.per_channel=false"]
    )
    assert eval(first.verdict.actions[0].lines[0]).score.value > first.score.value


def test_strict_exits_with_3_where_the_verdict_is_undecided(user):
    settings = [word for text in (*LENIENT[1:], "quant.target=arm64") for word in ("-S", text)]
    printed = user.run(
        "octavo", "quantize", "net.onnx", "--data", "my images", "-o", "o.onnx", *settings, "--strict", status=3
    )
    assert "--host USER@HOST" in printed
