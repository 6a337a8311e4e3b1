"""Octavo leans on details of four libraries, so it admits no older release of them than the tests ran on."""

import re
import tomllib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.parametrize("library", ["dvc", "mlflow", "onnx", "onnxruntime"])
def test_the_lowest_version_admitted_is_the_tested_minor_version(library):
    needed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (lowest,) = re.findall(rf"(?m)^{library}>=(\d+\.\d+)", "\n".join(needed))
    (tested,) = re.findall(rf"(?m)^{library}==(\d+\.\d+)", (REPOSITORY / "constraints.txt").read_text())
    assert lowest == tested
