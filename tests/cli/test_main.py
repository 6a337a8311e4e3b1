"""The command as a user or a script meets it: exit status, messages and what is left on disk."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

import octavo
from octavo.cli import main as cli
from octavo.cli.app import COMMANDS
from tests.datasets.builders import class_folders
from tests.tasks.builders import colour_classifier

OCTAVO = Path(sys.executable).with_name("octavo")
SPEC = """
source: m.onnx
task: classify
classes: [red, green, blue]
preprocess: {resize: stretch, divide: 255}
quant: {samples: 24}
gate: {min_speedup: 0, max_size: 5}
"""
QUANTIZE = ("quantize", "spec.yaml", "--data", "d", "-o", "out.onnx")


@pytest.fixture(autouse=True)
def here(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path_factory.getbasetemp() / "cli-cache"))
    colour_classifier(tmp_path / "m.onnx"), class_folders(tmp_path / "d", each=20)
    Path("spec.yaml").write_text(SPEC)


@pytest.fixture
def run(monkeypatch, capfd):
    """Runs the command in this process, and gives its status, stdout and stderr."""
    log = cli.logging.getLogger("octavo")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["octavo", *arguments])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return end.value.code, *capfd.readouterr()

    return run


def test_help_imports_nothing_heavy():
    code = "import sys; from octavo.cli.app import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {command.__name__ for command in COMMANDS} <= set(printed)
    assert not {"numpy", "pydantic", "rich", "onnx", "PIL", "requests", "ruamel.yaml"} & set(printed)


def test_the_shell_completes_commands_and_options():
    for words, expected in (("octavo qu", "quantize"), ("octavo quantize --ev", "--eval-data")):
        asked = {"_OCTAVO_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert subprocess.check_output([OCTAVO], env=os.environ | asked, text=True).split() == [expected]


def test_every_public_name_resolves():
    assert all(getattr(octavo, name).__name__ == name for name in octavo.__all__)


def test_a_quantized_file_is_judged_and_needs_nothing_else(run):
    status, out, _ = run(*QUANTIZE, "--json", "--report", "report.html")
    result = json.loads(out)
    assert (status, result["verdict"]["status"], result["evaluation_data"]["samples"]) == (0, "undecided", 32)
    assert "too small to tell" in Path("report.html").read_text("utf-8")
    Path("m.onnx").unlink(), Path("spec.yaml").unlink()
    assert json.loads(run("evaluate", "out.onnx", "--data", "d", "--json")[1])["metrics"]["top1"] == 100
    assert json.loads(run("predict", "out.onnx", "d/blue/2-0.png", "--json")[1])[0]["labels"][0]["label"] == "blue"
    assert "static" in run("inspect", "out.onnx")[1]
    status, _, err = run("quantize", "out.onnx", "--data", "d", "-o", "again.onnx")
    assert (status, "already quantized" in err, Path("again.onnx").exists()) == (2, True, False)


def test_the_same_inputs_give_the_same_bytes_from_any_folder(run, tmp_path, monkeypatch):
    run(*QUANTIZE)
    monkeypatch.chdir("d")
    run("quantize", str(tmp_path / "spec.yaml"), "--data", ".", "-o", "../other name.onnx")
    assert Path("../other name.onnx").read_bytes() == Path("../out.onnx").read_bytes()
    assert str(tmp_path).encode() not in Path("../out.onnx").read_bytes()


@pytest.mark.parametrize(
    "recipe",
    ["mode=weights", "mode=fp16", "mode=dynamic", "engine=onnxruntime", "input=uint8", "max_error=1"],
)
def test_each_recipe_keeps_the_answers(recipe):
    result = octavo.quantize("spec.yaml", "d", "out.onnx", overrides=[f"quant.{recipe}", "preprocess.mean=0.1"])
    assert result.score.value == 100
    assert 20 < result.evaluation.quantized.metrics["sqnr_db"].value < 150
    taken = onnxruntime.InferenceSession("out.onnx").get_inputs()[0].type
    assert taken == ("tensor(uint8)" if "uint8" in recipe else "tensor(float)")
    assert octavo.evaluate("out.onnx", "d", reference="m.onnx").metrics["sqnr_db"] > 20


def test_wrong_labels_fail_the_gate_but_leave_the_file(run):
    status, out, _ = run(*QUANTIZE, "-S", "classes=[green,blue,red]")
    assert (status, Path("out.onnx").exists()) == (3, True)
    assert "baseline is wrong" in out


def test_a_one_off_file_can_be_registered_and_pulled(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    assert run(*QUANTIZE, "--register", "colours")[0] == 0
    assert octavo.pull("colours", "pulled.onnx").version == 1
    assert Path("pulled.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_a_decoder_in_a_files_metadata_runs_only_if_it_is_named_again(run):
    Path("mine.py").write_text(
        "open('ran', 'w').close()\ndef scores(outputs):\n    print('noise')\n    return outputs[0]\n"
    )
    assert run("export", "spec.yaml", "-S", "decode=mine.py:scores", "-o", "out.onnx")[0] == 0
    status, _, err = run("evaluate", "out.onnx", "--data", "d")
    assert (status, "-S decode=mine.py:scores" in err, Path("ran").exists()) == (2, True, False)
    status, out, _ = run("evaluate", "out.onnx", "--data", "d", "-S", "decode=mine.py:scores", "--json")
    assert (status, json.loads(out)["samples"]) == (0, 60)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n", "LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (slice(4000), "cut"),
        (b"", "empty"),
        (None, "m.onnx"),
    ],
)
def test_a_faulty_model_is_named_before_the_data_is_looked_at(run, content, cause):
    model = Path("m.onnx")
    model.write_bytes(model.read_bytes()[content] if isinstance(content, slice) else content or b"")
    if content is None:
        model.unlink()
    status, out, err = run("quantize", "spec.yaml", "--data", "nowhere", "-o", "out.onnx")
    assert (status, out, Path("out.onnx").exists()) == (2, "", False)
    assert cause in err and "nowhere" not in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*QUANTIZE, "-S", "+quant.per_chanel=true"), 'did you mean "per_channel"'),
        ((*QUANTIZE, "--eval-data", "nowhere"), 'no folder or file "nowhere"'),
        ((*QUANTIZE, "-S", "classes=[red,green,bleu]"), 'did you mean "bleu"'),
        ((*QUANTIZE, "-o", "m.onnx"), "would be lost"),
        ((*QUANTIZE, "-o", "d"), "is a folder"),
        ((*QUANTIZE, "--report", "m.onnx/report.html"), "can't write"),
        (("export", "spec.yaml", "-o", "m.onnx"), "would be lost"),
        (("evaluate", "spec.yaml"), "--data: missing"),
        (("evaluate", "spec.yaml", "--data", "d", "--limit", "0"), "--limit"),
        (("evaluate", "spec.yaml", "--data", "d", "--runtime", "tinygard"), 'did you mean "tinygrad"'),
        (("predict", "spec.yaml", "spec.yaml"), "not an image"),
    ],
)
def test_bad_input_is_one_message_and_changes_nothing(run, arguments, cause):
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
    status, out, err = run(*arguments)
    assert (status, out, len(err.splitlines())) == (2, "", 1), err
    assert cause in err
    assert {path: path.stat().st_mtime_ns for path in Path().iterdir()} == before


def test_a_full_disk_is_one_message_and_keeps_the_old_file(run, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("out.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    status, _, err = run("export", "spec.yaml", "-o", "out.onnx")
    assert (status, Path("out.onnx").read_text(), list(Path().glob(".*"))) == (2, "old", [])
    assert "No space left" in err and "Free some space" in err


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_is_one_line_and_leaves_no_output():
    Path("stop.py").write_text(
        "import os, signal, threading\nonce = threading.Lock()\n"
        "def scores(outputs):\n"
        "    if threading.current_thread() is not threading.main_thread() and once.acquire(False):\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        "    return outputs[0]\n"
    )
    command = [OCTAVO, "evaluate", "spec.yaml", "--data", "d", "-S", "decode=stop.py:scores", "--predictions", "p.csv"]
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert (done.returncode, done.stdout, list(Path().glob("*.csv"))) == (130, "", [])
    assert "Interrupted" in done.stderr and "Traceback" not in done.stderr
