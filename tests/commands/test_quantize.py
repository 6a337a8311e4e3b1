"""The verdict of `octavo.quantize`, from the images and the recipe to its words."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import octavo
from octavo.cli.app import app
from octavo.measure.result import Result
from tests.datasets.builders import data, flat
from tests.quantizer.nets import Net

LENIENT = ("gate.min_speedup=0", "gate.min_sqnr=0", "gate.max_size=1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flat(tmp_path / "images", 60)
    net = Net()
    onnx.save(net.model(net.conv(net.conv(net.conv(net.input, 32, then="Relu"), 32, then="Relu"), 8, 1)), "net.onnx")


def quantize(*settings, **options):
    return octavo.quantize("net.onnx", "images", "out.onnx", overrides=[*LENIENT, *settings], **options)


def test_the_command_scores_the_images_that_the_pipeline_would():
    result, sets = quantize(), data("images", Path())
    assert (result.verdict.status, result.calibration_data.samples + result.evaluation_data.samples) == ("pass", 60)
    assert result.evaluation_data.sha256 == sets.evaluation.digest(labels=False)


def test_on_its_calibration_images_a_file_can_fail_but_neither_pass_nor_be_champion():
    verdict = quantize(eval_data="images").verdict
    assert (verdict.status, verdict.eligible) == ("not verified", False) and "calibrated on" in verdict.summary
    assert quantize("gate.min_sqnr=99", eval_data="images").verdict.status == "fail"


def follow(action):
    """Runs the action's line through the command's own parser."""
    done = CliRunner().invoke(app, [*shlex.split(action.lines[-1])[1:], "--json"])
    return Result.model_validate_json(done.stdout)


@pytest.mark.parametrize(
    "recipe",
    [
        ["quant.exclude=Conv"],
        ["quant.mode=weights"],
        ["quant.mode=fp16"],
        ["quant.engine=onnxruntime", "quant.exclude=Conv"],
        ["quant.engine=onnxruntime", "quant.mode=dynamic"],
    ],
    ids=str,
)
def test_an_accelerators_file_with_layers_in_float_fails_names_them_and_its_line_mends_it(recipe):
    verdict = quantize("quant.target=accelerator", *recipe).verdict
    names = [node.name for node in onnx.load("net.onnx").graph.node if node.op_type == "Conv"]
    assert verdict.status == "fail" and all(name in verdict.summary for name in names)
    assert follow(verdict.actions[0]).verdict.status == "pass"


def test_an_accelerators_operator_that_has_no_integer_form_fails():
    net = Net()
    onnx.save(net.model(net.conv(net.op("Sin", net.conv(net.input, 8, then="Relu")), 8)), "net.onnx")
    verdict = quantize("quant.target=accelerator").verdict
    assert verdict.status == "fail" and "Sin" in verdict.summary
    (line,) = verdict.actions[0].lines
    assert "inspect" in line and "quant." not in line  # no recipe keeps it in integers


def test_few_calibration_images_are_noted_in_the_result_and_the_line_takes_more():
    result = quantize("quant.samples=8", "gate.min_sqnr=99")
    assert any("only 8 images" in note for note in result.notes)
    again = follow(result.verdict.actions[0])
    assert again.calibration_data.samples > 16 and not again.spec.quant.search


@pytest.mark.parametrize(("task", "status"), [("classify", "fail"), ("semantic", "undecided")])
def test_a_float_model_that_gives_one_answer_is_no_proof_of_a_file(task, status):
    net = Net()
    first_class_wins = np.eye(8)[0][:, None, None] * 100
    scores = net.op("Add", net.conv(net.conv(net.input, 32, then="Relu"), 8, 1), first_class_wins)
    if task == "classify":
        scores = net.op("Flatten", net.op("GlobalAveragePool", scores))
    onnx.save(net.model(scores), "net.onnx")
    verdict = quantize(f"task={task}", "gate.min_sqnr=140").verdict
    assert verdict.status == status and "baseline looks wrong" in verdict.summary
