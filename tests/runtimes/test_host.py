"""Timing on another machine, through the real ssh."""

import sys
from itertools import islice

import pytest

import octavo
from octavo import runtimes
from octavo.core.errors import OctavoError
from octavo.machine.blocks import cases
from octavo.machine.measure import measure_machine
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.remote.host import check_host
from tests.datasets.builders import flat
from tests.pipeline.projects import Project, stages_run
from tests.runtimes.sshd import board  # noqa: F401
from tests.tasks.builders import colour_classifier

# Ends the far process at its first timing, as a pulled cable would.
DROPPING = (
    f"""ORT_DISABLE_TELEMETRY=1 exec {sys.executable} -B -c 'import os, sys, time, numpy, onnxruntime; """
    """time.perf_counter = lambda: os._exit(9); exec(sys.argv[1])' "$3" """
)


@pytest.fixture
def model(tmp_path):
    return colour_classifier(tmp_path / "net.onnx")


def test_bench_times_there_on_each_runtime_and_leaves_nothing_behind(board, model):  # noqa: F811
    rows = octavo.bench(model, runtime="all", host=board.name, runs=4)
    installed = [name for name in ("onnxruntime", "openvino", "litert") if runtimes.runtime_named(name).is_installed()]
    assert [(row.runtime, row.runs, row.host.host) for row in rows] == [(name, 4, board.name) for name in installed]
    assert [row.precision for row in rows] == [row.precision for row in octavo.bench(model, runtime=installed, runs=1)]
    assert rows[0].host.cpu_class == fingerprint().cpu_class
    assert not list(board.home.iterdir())


def test_a_python_in_the_hosts_home_is_found_by_its_tilde(board, model, monkeypatch):  # noqa: F811
    (board.home.parent / "far/python3").rename(board.home / "my python")
    monkeypatch.setenv("OCTAVO_HOST_PYTHON", "~/my python")
    assert octavo.bench(model, host=board.name, runs=2)[0].host.host == board.name


def test_a_host_is_measured(board):  # noqa: F811
    assert measure_machine(board.name, list(islice(cases(), 2))).cpu == fingerprint().cpu


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (f'exec {sys.executable} -S "$@"', "python3 of board lacks numpy.*-m venv.*bin/pip install numpy onnxruntime"),
        ("exec python2", "board has no python3.*OCTAVO_HOST_PYTHON"),
        (DROPPING, "connection to board ended while timing.*rerun"),
    ],
    ids=["no runtime", "no Python", "dropped"],
)
def test_each_fault_there_gives_its_remedy(board, model, python, message):  # noqa: F811
    board.use_python(python)
    with pytest.raises(OctavoError, match=message):
        octavo.bench(model, host=board.name)
    assert not list(board.home.iterdir())


def test_quantize_tries_the_host_first_and_keeps_its_file_if_the_host_drops_later(board, model, tmp_path):  # noqa: F811
    images, out = flat(tmp_path / "images", 12), tmp_path / "int8.onnx"
    with pytest.raises(OctavoError, match=r"could not reach unplugged .*refused.*`ssh unplugged` logs in"):
        octavo.quantize(model, images, out, host=board.off)
    assert not out.exists()
    board.use_python(DROPPING)
    with pytest.raises(OctavoError, match="The file is written, but not judged"):
        octavo.quantize(model, images, out, host=board.name)
    assert octavo.predict(out, images / "0.png")[0].labels[0].index == 0


@pytest.mark.parametrize("name", ["-oProxyCommand=true", "a;b", "a b", "$(a)", "me@-x", "a\nb", ""])
def test_a_name_is_never_an_option_or_shell_text(name):
    with pytest.raises(OctavoError, match="expected USER@HOST"):
        check_host(name)


def test_the_pipeline_loses_no_stage_to_a_host_that_is_off_and_then_logs_its_timing(board, tmp_path):  # noqa: F811
    project = Project.with_net(tmp_path, benchmark={"host": board.off}).commit()
    assert "could not reach unplugged" in project.run("dvc", "repro", status=None)
    project.edit(benchmark={"host": board.name})
    assert not {"calibrate@net", "quantize@net"} & stages_run(project.run("dvc", "repro"))
    (run,) = project.runs()
    assert run.data.params["benchmark.host"] == board.name and run.data.tags["machine"].startswith("board: ")
    assert run.data.metrics["p50_ms"] == project.result("net").benchmark.quantized.p50_ms
    assert project.result("net").benchmark.quantized.host.host == board.name
    assert "On board: " in (tmp_path / "reports/octavo.html").read_text()
