"""`gate.max_file_kb`, and how the search meets it."""

import re
import shlex

import pytest

import octavo
from tests.cli.test_actions import LENIENT, user  # noqa: F401

pytestmark = pytest.mark.usefixtures("user")


def made(*settings, **options):
    overrides = [*LENIENT, "quant.samples=16", *settings]
    return octavo.quantize("net.onnx", "my images", "out.onnx", overrides=overrides, **options)


def narrow(result):
    return sum(layer.narrow is not None for layer in result.layers)


@pytest.mark.parametrize("target", ["portable", "accelerator"])
def test_the_line_after_too_large_a_file_gives_one_that_fits_with_few_narrow_layers(target, tmp_path):
    settings = [f"quant.target={target}", "gate.max_file_kb=75"]
    first = made(*settings)
    (action,) = (each for each in first.verdict.actions if each.key == "max_file_kb")
    assert first.verdict.status == "fail" and "over the limit of 75 (gate.max_file_kb)" in first.verdict.summary
    assert shlex.split(action.lines[0])[-1] == "quant.search=true"
    second = made(*settings, "quant.search=true", report="report.html")
    assert second.verdict.status != "fail" and (tmp_path / "out.onnx").stat().st_size <= 75_000
    assert (narrow(first), narrow(second)) == (0, 1) and "int4 weights" in (tmp_path / "report.html").read_text()


def test_a_limit_that_the_file_keeps_changes_nothing():
    free, limited = (made("quant.search=true", *more) for more in ([], ["gate.max_file_kb=1500"]))
    assert limited.quantized == free.quantized and "within the limit of 1500" in limited.verdict.summary


def test_a_limit_that_no_file_keeps_gives_the_smallest_and_fails(user):  # noqa: F811
    result = made("quant.search=true", "gate.max_file_kb=5")
    (trial,) = result.trials
    assert result.verdict.status == "fail" and trial.deciding.key == "gate.max_file_kb"
    assert narrow(result) == len(result.layers)
    assert re.search(r"(?m)^weights +[\d,]+ int4$", user.run("octavo", "inspect", "out.onnx"))
