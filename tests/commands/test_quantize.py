"""The verdict of `octavo.quantize`, from the images and the recipe to its words."""

from pathlib import Path

import onnx
import pytest

import octavo
from octavo.jobs.data import data
from tests.datasets.builders import flat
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
