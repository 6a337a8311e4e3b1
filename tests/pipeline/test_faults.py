"""Faults injected into the real pipeline. After each, a rerun must end just as an undisturbed run does."""

import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from octavo.core.files import sha256
from tests.pipeline.projects import Project, serving, stages_run
from tests.tracking.services import free_ports, mlflow_server, relay

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses process groups and /dev/full")

STAGES = [
    "plan",
    *(f"{stage}@net" for stage in ("data", "train", "fetch", "export", "calibrate", "quantize")),
    *(f"{stage}@net-onnxruntime" for stage in ("evaluate", "benchmark")),
    "report",
    "publish",
]


def new_project(folder):
    project = Project.with_net(folder / "project").commit()
    project.env["OCTAVO_CACHE"] = str(folder / "cache")
    return project


def end_state(project, pulled):
    """Bytes, runs and versions, without ids, times and timings."""
    assert not project.drafts()
    project.run("octavo", "pull", "net", "-o", pulled)
    client = project.client()
    runs = [
        (
            re.sub(r"\S+×", "", run.info.run_name),  # without its speed
            run.info.status,
            {key: value for key, value in run.data.params.items() if key not in ("source", "sha256")},
            sorted(run.data.metrics),
            run.data.metrics["top1"],
            sorted(entry.path for entry in client.list_artifacts(run.info.run_id)),
        )
        for run in project.runs()
    ]
    # The spec says where the model came from, which one test changes.
    built = {name: digest for name, digest in project.built().items() if not name.endswith("spec.json")}
    return built, runs, project.versions(), project.champions(), sha256(pulled)


def strike(project, kind, stage, status=None):
    paths = filter(None, [str(Path(__file__).parent / "injector"), os.environ.get("PYTHONPATH")])
    fault = {"PYTHONPATH": os.pathsep.join(paths), "FAULT": f"{kind} {stage}"}
    output = project.run("dvc", "repro", env=fault, status=status)
    assert output.rpartition("Running stage '")[2].startswith(f"{stage}'"), output
    return output


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    project = new_project(folder)
    assert stages_run(project.run("dvc", "repro")) == set(STAGES)
    return end_state(project, folder / "pulled.onnx")


def test_kill_9_in_every_stage_in_turn(undisturbed, tmp_path):
    project = new_project(tmp_path)
    for stage in STAGES:
        strike(project, "SIGKILL", stage, status=-signal.SIGKILL)
        assert stage == "publish" or project.drafts()
    (unfinished,) = project.runs()
    assert unfinished.info.status != "FINISHED"
    assert stages_run(project.run("dvc", "repro")) == {"plan", "publish"}
    assert end_state(project, tmp_path / "pulled.onnx") == undisturbed


def test_a_full_disk_and_ctrl_c(undisturbed, tmp_path):
    project = new_project(tmp_path)
    for kind, stage in (
        ("full", "data@net"),
        ("SIGINT", "calibrate@net"),
        ("full", "quantize@net"),
        ("SIGINT", "publish"),
    ):
        output = strike(project, kind, stage)
        assert ("No space left on device. Free some space" if kind == "full" else "Interrupted") in output
        assert not project.drafts()
        assert stage == "publish" or not project.workspace.output("net", stage.partition("@")[0]).exists()
    assert "RUNNING" not in {run.info.status for run in project.runs()}
    project.run("dvc", "repro")
    assert end_state(project, tmp_path / "pulled.onnx") == undisturbed


def test_a_bad_download_a_server_that_is_down_or_dies_and_several_publishers(undisturbed, tmp_path):
    project, (port,) = new_project(tmp_path), free_ports()
    project.env["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
    model, files = project.root / "models/net.onnx", {}
    whole = model.read_bytes()
    with serving(files) as url:
        project.edit(models={"net": {"source": f"{url}/net.onnx", "sha256": sha256(model)}})
        for content, cause in (((whole, 1000), "the download was cut off"), (whole[::-1], "has the wrong hash")):
            files["net.onnx"] = content
            assert cause in project.run("dvc", "repro", status=None)
            assert not project.drafts()
            assert not project.workspace.output("net", "fetch").exists()
        files["net.onnx"] = whole
        output = project.run("dvc", "repro", status=None)
    error = output[output.index("Running stage 'publish'") :]
    assert f"127.0.0.1:{port}" in error.partition("Error: ")[2]

    def kill_at_the_upload(method, path, forward):
        if method == "PUT" and path.endswith("model.onnx") and server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()
        return forward()

    start = partial(mlflow_server, tmp_path, port, f"sqlite:///{tmp_path}/server.db")
    with start() as server, relay(port, kill_at_the_upload) as uri:
        fault = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
        assert "could not reach" in project.run("dvc", "repro", env=fault, status=None)

    def publish(machine):
        return project.run("octavo", "stage", "publish", env={"OCTAVO_CACHE": str(tmp_path / machine)})

    with start(), ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, "abcd"))
        assert stages_run(project.run("dvc", "repro")) == {"plan", "publish"}
        assert end_state(project, tmp_path / "pulled.onnx") == undisturbed
    assert not (project.root / "mlflow.db").exists()
