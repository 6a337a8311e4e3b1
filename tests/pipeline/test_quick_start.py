"""Every stage is a new process, so what it imports is much of a run's time."""

import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec

from octavo.pipeline import ahead
from tests.pipeline.projects import Project


def imported_by(code, *arguments, cwd=None):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{listing}; {code}", *arguments]
    return set(subprocess.check_output(command, text=True, cwd=cwd).split())


def test_an_idle_stage_writes_its_output_without_a_slow_import(tmp_path):
    project = Project.with_net(tmp_path)
    project.plan()
    modules = imported_by("from octavo.cli.main import main; main()", "stage", "train", "net", cwd=project.root)
    assert (project.workspace.output("net", "train") / "idle.json").is_file()
    assert "octavo.pipeline.step" in modules and not {"typer", "pydantic", "numpy"} & modules


def test_timing_an_onnx_file_needs_none_of_the_quantizers_libraries(tmp_path):
    code = (
        "import onnx, pathlib; from octavo.jobs.benchmark import ModelFile; from octavo.measure import int8_gain; "
        "onnx.save(int8_gain.convolutions(True), 'm.onnx'); ModelFile(pathlib.Path('m.onnx')).target"
    )
    assert not {"onnx_ir", "onnxscript", "scipy"} & imported_by(code, cwd=tmp_path)


def test_a_first_run_prepares_ahead_what_it_can_and_a_later_one_nothing(tmp_path, monkeypatch):
    (tmp_path / "broken_library.py").write_text("raise RuntimeError")
    (tmp_path / "late_library.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(ahead, "cores", lambda: 2)
    monkeypatch.setattr(ahead, "MODULES", ("broken_library", "late_library"))
    monkeypatch.setattr(ahead, "find_spec", lambda _: find_spec("late_library"))
    monkeypatch.setattr(ahead, "machine_lock", nullcontext)
    ahead.main()
    assert list(tmp_path.glob("__pycache__/late_library.*.pyc")) and (tmp_path / "mlflow.db").stat().st_size
    del sys.modules["late_library"]
    ahead.main()
    assert "late_library" not in sys.modules
