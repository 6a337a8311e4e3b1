"""The files that Octavo really writes, on tinygrad."""

import pytest

from octavo.commands.bench import bench
from octavo.measure.timing import Timing
from octavo.pipeline import step
from tests.pipeline.projects import Project
from tests.runtimes.cache import empty_cache  # noqa: F401

RECIPES = {
    "static": {},
    "dynamic": {"mode": "dynamic"},
    "weights": {"mode": "weights"},
    "fp16": {"mode": "fp16"},
    "accelerator": {"target": "accelerator", "activations": "int8", "input": "uint8"},
    "int4": {"weights": "int4"},
    "stock dynamic": {"engine": "onnxruntime", "mode": "dynamic", "weights": "uint8"},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_file_runs_and_agrees_with_onnx_runtime(tmp_path, recipe):
    project = Project.with_net(tmp_path, quant=RECIPES[recipe])
    project.plan()
    for name in ("data", "train", "fetch", "export", "calibrate", "quantize"):
        step.run(project.workspace, "net", name)
    # The runner times nothing whose answer it has not held against ONNX Runtime's.
    (row,) = bench([project.workspace.model("net", "quantize")], runtime="tinygrad", runs=1)
    assert isinstance(row, Timing)
