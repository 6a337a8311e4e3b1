"""The Python API leaves its caller's process as it was."""

import os
import subprocess
import sys

from octavo.core import caller
from tests.datasets.builders import class_folders
from tests.tasks.builders import colour_classifier

PROGRAM = """
import logging, os, random, sys, warnings
import numpy, octavo
from PIL import Image

logging.basicConfig(filename="mine.log", filemode="w", level="WARNING", format="%(message)s")
mine = logging.getLogger("mine")
del os.environ["MLFLOW_DISABLE_TELEMETRY"]  # Octavo sets it by itself


def state():
    return {
        "random": random.getstate(),
        "numpy": repr(numpy.random.get_state()[1:]),
        "pillow": Image.MAX_IMAGE_PIXELS,
        "warnings": (list(warnings.filters), warnings.showwarning),
        "environment": dict(os.environ),
        "path": list(sys.path),
        "logging": (list(logging.root.handlers), logging.root.level, logging.root.manager.disable, mine.disabled),
    }


before = state()
settings = ["decode=own.py:scores", "task=classify", "quant.samples=8"]
assert isinstance(octavo.quantize("m.onnx", "d", "out.onnx", register="m", overrides=settings), octavo.Result)
octavo.pull("m/1", "pulled.onnx")
octavo.bench("pulled.onnx", runs=1)
after = state()
mine.warning("still heard")
print([key for key in before if before[key] != after[key]])
"""


def test_a_program_is_as_it_was_after_quantizing_and_registering(tmp_path):
    colour_classifier(tmp_path / "m.onnx"), class_folders(tmp_path / "d", each=8)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/program.py").write_text(PROGRAM)
    (tmp_path / "own.py").write_text("def scores(outputs):\n    return outputs[0]\n")
    done = subprocess.run([sys.executable, "code/program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
    assert "still heard" in (tmp_path / "mine.log").read_text()


def test_what_a_library_set_on_its_import_holds_in_later_calls_and_not_between(monkeypatch):
    monkeypatch.setattr(caller, "_library_environment", {})
    with caller.callers_state_kept():
        with caller.callers_state_kept():
            os.environ["SOME_TELEMETRY"] = "off"
        assert "SOME_TELEMETRY" in os.environ
    assert "SOME_TELEMETRY" not in os.environ
    with caller.callers_state_kept():
        assert os.environ["SOME_TELEMETRY"] == "off"
