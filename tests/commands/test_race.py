"""`octavo race`, on a tiny model. The runtimes really run, but their times are given."""

import json
import logging
import threading
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest
from typer.testing import CliRunner

import octavo
from octavo import runtimes
from octavo.cli.app import app
from octavo.jobs import faster_float
from octavo.jobs import race as job
from octavo.measure import timing
from octavo.quantizer.calibration import collect
from octavo.report import race as wording
from octavo.runtimes.base import CannotRun, Lap
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.open_vino import OpenVinoRunner
from octavo.runtimes.tiny.runner import TinygradRunner
from octavo.targets import native_target
from octavo.tracking.store.client import open_store
from octavo.tracking.store.location import locate
from tests.datasets.builders import flat
from tests.quantizer.nets import Net
from tests.runtimes.sshd import board  # noqa: F401

NATIVE = native_target(fingerprint().cpu_class).name
# Milliseconds by runtime, for float and for the quantized file.
TIMES = {"onnxruntime": (8, 4), "openvino": (3, 2), "litert": (9, 5), "tinygrad": (20, 20)}
LENIENT = ("gate.min_sqnr=5",)


@pytest.fixture(autouse=True)
def times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flat(tmp_path / "images", 30)
    net = Net()
    onnx.save(net.model(net.conv(net.conv(net.conv(net.input, 32, then="Relu"), 32, then="Relu"), 8, 1)), "net.onnx")
    given = dict(TIMES)

    def interleave(runners, feeds, runs=None):
        found = []
        for runner, feed in zip(runners, feeds, strict=True):
            runner.time(feed, 1)
            ms = given[runner.runtime][".float." not in runner.path.name and runner.path.name != "model.onnx"]
            found.append(timing._summarize(runner, feed, [[Lap(ms)]] * 20, None))
        return found

    for module in (job, faster_float, import_module("octavo.jobs.benchmark")):
        monkeypatch.setattr(module, "interleave", interleave)
    return given


def change(monkeypatch, *names, **fields):
    for name in names:
        module = import_module(runtimes.RUNTIMES[name])
        monkeypatch.setattr(module, "RUNTIME", replace(module.RUNTIME, **fields))


def without(monkeypatch, *names):
    change(monkeypatch, *names, is_installed=lambda: False)


def command(*words):
    return CliRunner().invoke(app, ["race", "net.onnx", "--data", "images", "-o", "out", "-S", *LENIENT, *words])


def test_the_fastest_entry_wins_a_hopeless_one_is_dropped_and_each_file_runs(monkeypatch):
    passes, summarize = [], collect._summarize
    monkeypatch.setattr(collect, "_summarize", lambda network: passes.append(1) or summarize(network))
    found = json.loads(command("--json").stdout)
    assert [(row["runtime"], row["target"], row["ms"], row["verdict"]) for row in found["rows"]] == [
        ("openvino", "openvino", 2, "pass"),
        ("openvino", None, 3, "pass"),
        ("onnxruntime", NATIVE, 4, "pass"),
        ("litert", "litert", 5, "pass"),
        ("onnxruntime", None, 8, "pass"),
        ("litert", None, 9, "pass"),
    ]
    assert "gate.min_sqnr" in found["winner"]["findings"][0]
    assert found["winner"] == found["rows"][0] and "4.00× the speed" in found["summary"]
    assert [(each["runtime"], each["reason"][:7]) for each in found["left_out"]] == [("tinygrad", "Dropped")]
    assert len(passes) == 1 and Path(found["plot"]).read_bytes().startswith(b"\x89PNG")
    exec(found["code"], names := {})
    assert names["outputs"][0].shape == (1, 8, 16, 16)
    assert octavo.evaluate("out/net.float.tflite", "images", reference="net.onnx").metrics["sqnr_db"] > 60
    octavo.quantize("net.onnx", "images", "alone.tflite", overrides=[*LENIENT, "quant.target=litert"])
    assert Path("alone.tflite").read_bytes() == Path("out/net.litert.tflite").read_bytes()


def test_faster_files_that_fail_the_gate_lose_to_float_and_a_missing_runtime_is_named(monkeypatch):
    without(monkeypatch, "openvino", "litert", "tinygrad")
    done = command("-S", "gate.min_sqnr=90")
    assert done.exit_code == 0 and done.stdout.startswith("Don't quantize: run out/net.float.onnx on ONNX Runtime")
    assert "gate.min_sqnr" in done.stdout and "pip install openvino" in done.stdout
    assert "quant.search=true" in done.stdout
    exec(done.stdout[done.stdout.index("import numpy") :], names := {})
    assert names["outputs"][0].shape == (1, 8, 16, 16)


def test_a_file_that_was_scored_on_its_calibration_images_does_not_win(monkeypatch):
    without(monkeypatch, "openvino", "litert", "tinygrad")
    found = octavo.race("net.onnx", "images", "out", eval_data="images", overrides=LENIENT)
    assert [row.verdict for row in found.rows] == ["not verified", "pass"] and found.winner.target is None
    assert found.summary.startswith("These images can't show")


@pytest.mark.parametrize("good_runs", [0, 12])
def test_a_runtime_that_fails_at_once_or_while_it_is_scored_does_not_stop_the_rest(monkeypatch, times, good_runs):
    without(monkeypatch, "tinygrad")
    times["litert"], calls, run = (9, 1), [], OpenVinoRunner.run

    def fail(self, feed):
        calls.append(1)
        if len(calls) > good_runs:
            raise CannotRun("OpenVINO lacks an operator.")
        return run(self, feed)

    monkeypatch.setattr(OpenVinoRunner, "run", fail)
    found = octavo.race("net.onnx", "images", "out", overrides=LENIENT)
    assert {row.runtime for row in found.rows} == {"onnxruntime", "litert"} and found.winner.target == "litert"
    assert [each.reason for each in found.left_out if each.runtime == "openvino"] == ["OpenVINO lacks an operator."] * 2
    exec(found.code, names := {})
    assert names["outputs"][0].shape == (1, 16, 16, 8)


def test_a_runtime_that_is_far_behind_gets_no_quantized_file(monkeypatch, times):
    without(monkeypatch, "litert", "tinygrad")
    times["openvino"] = (60, 1)
    found = octavo.race("net.onnx", "images", "out", overrides=LENIENT)
    assert found.winner.target == NATIVE and not Path("out/net.openvino.onnx").exists()


@pytest.mark.parametrize(("search", "order"), [(False, ["quantize", "compile"]), (True, ["compile", "quantize"])])
def test_tinygrad_compiles_beside_the_quantizer_but_not_beside_a_search(monkeypatch, search, order):
    without(monkeypatch, "openvino", "litert")
    quantizing, seen, calibrate = threading.Event(), [], job.calibrate

    def begin(*arguments):
        seen.append("quantize")
        quantizing.set()
        calibrate(*arguments)

    def fail_late(*_):
        quantizing.wait(1 if search else 60)
        seen.append("compile")
        raise CannotRun("tinygrad lacks an operator.")

    monkeypatch.setattr(job, "calibrate", begin)
    monkeypatch.setattr(TinygradRunner, "compile", fail_late)
    found = octavo.race("net.onnx", "images", "out", overrides=[*LENIENT, f"quant.search={search}"])
    assert seen == order and {row.runtime for row in found.rows} == {"onnxruntime"}
    assert [each.reason for each in found.left_out if each.runtime == "tinygrad"] == ["tinygrad lacks an operator."]


def test_a_host_times_every_entry_that_can_run_there(monkeypatch, times, board):  # noqa: F811
    without(monkeypatch, "openvino")
    times["litert"] = (9, 1)
    found = octavo.race("net.onnx", "images", "out", host=board.name, overrides=LENIENT)
    assert [row.timing.host.host for row in found.rows] == [board.name] * 4 and found.winner.target == "litert"
    assert "this machine only" in next(each.reason for each in found.left_out if each.runtime == "tinygrad")


def test_nothing_wins_where_the_float_model_fails_the_gate(monkeypatch):
    without(monkeypatch, "openvino", "litert", "tinygrad")
    net = Net()
    onnx.save(net.model(net.classifier(net.conv(net.input, 8, then="Relu"), classes=2)), "net.onnx")
    for index, image in enumerate(sorted(Path("images").iterdir())):
        (folder := Path("images", str(index % 2))).mkdir(exist_ok=True)
        image.rename(folder / image.name)
    done = command("-S", "gate.min_float=99", "-S", "task=classify")
    assert done.exit_code == 3 and done.stdout.startswith("Nothing wins") and "import numpy" not in done.stdout


def test_each_entry_is_a_run_and_the_winner_is_registered(monkeypatch):
    without(monkeypatch, "litert", "tinygrad")
    found = octavo.race("net.onnx", "images", "out", register="net", overrides=[*LENIENT, "gate.max_size=1"])
    with open_store(locate(root=Path.cwd())) as store:
        runs = sorted(store.runs([store.experiment], ""), key=lambda run: run.data.tags["race.place"])
    assert [(run.data.tags["runtime"], run.data.metrics["p50_ms"]) for run in runs] == [
        (row.runtime, row.ms) for row in found.rows
    ]
    octavo.pull("net", "pulled.onnx")
    assert Path("pulled.onnx").read_bytes() == found.winner.file.read_bytes()


@pytest.mark.parametrize(
    ("out", "message"),
    [("net.onnx", "is a file"), ("images/out", "lies in"), (".git/out", "git keeps"), ("mine", "is no plot")],
)
def test_a_folder_where_something_would_be_lost_is_refused_before_any_work(out, message):
    Path("mine").mkdir()
    Path("mine/net.race.png").write_text("my notes")
    with pytest.raises(octavo.OctavoError, match=message):
        octavo.race("net.onnx", "images", out)
    assert not list(Path().rglob("*.float.*"))


def test_no_file_of_the_race_replaces_the_model():
    Path("net.float.onnx").symlink_to("net.onnx")
    with pytest.raises(octavo.OctavoError, match="also used by this command"):
        octavo.race("net.onnx", "images", ".")


def test_every_runtime_has_its_lines_of_code():
    assert wording._CODE.keys() == runtimes.RUNTIMES.keys()


def test_quantize_says_where_another_runtimes_float_is_faster_and_survives_its_faults(monkeypatch, times, caplog):
    def quantize():
        caplog.clear()
        with caplog.at_level(logging.INFO, "octavo"):
            result = octavo.quantize("net.onnx", "images", "out.onnx", overrides=[*LENIENT, "gate.max_size=1"])
        return result.verdict.status, "faster on OpenVINO than this file: 3 ms against 4 ms" in caplog.text

    assert quantize() == ("pass", True)
    times["onnxruntime"] = (8, 2)
    assert quantize() == ("pass", False) and "is faster on" not in caplog.text
    times["onnxruntime"] = (8, 4)
    change(monkeypatch, "openvino", load=Mock(side_effect=CannotRun("OpenVINO lacks an operator.")))
    assert quantize() == ("pass", False)


@pytest.mark.parametrize(("asked", "notes"), [("true", []), ("false", ["quant.per_channel=true."])])
def test_a_target_says_that_it_overrules_a_setting_only_where_the_user_made_one(monkeypatch, times, asked, notes):
    without(monkeypatch, "openvino", "tinygrad")
    times["litert"] = (9, 1)
    found = octavo.race("net.onnx", "images", "out", overrides=[*LENIENT, f"quant.per_channel={asked}"])
    assert [note.split()[-1] for note in found.notes if "always has" in note] == notes
