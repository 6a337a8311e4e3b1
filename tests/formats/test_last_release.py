"""A project and its store, as the release at commit 2fb479f left them.

`project_v2.tar.xz` is never edited. It holds that project's settings, float model, database and artifacts, without the
reports. Version 1 became champion, version 2 was then promoted by hand, and version 3 failed the gate.
"""

import tarfile
from pathlib import Path

import mlflow
import pytest

import octavo
from octavo.commands.store import compare, moves, promote
from octavo.core.files import sha256
from octavo.measure.result import Result
from octavo.pipeline.stages.publish import publish_all
from octavo.tracking.store.location import locate
from tests.pipeline.projects import Project, write_classifier, write_digits


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project.make(tmp_path)
    with tarfile.open(Path(__file__).with_name("project_v2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    write_digits(tmp_path / "data/digits")
    monkeypatch.chdir(tmp_path)
    return made


def test_its_runs_versions_and_history_open_whole(project, monkeypatch):
    rows = compare()
    assert [(row.version, row.experiment, row.verdict, row.champion, row.metrics["top1"]) for row in rows] == [
        (1, "baseline", "pass", False, 87),
        (2, "coarse", "pass", True, 86),
        (3, "tight", "fail", False, 87),
    ]
    assert [(move.version, move.who) for move in moves("net")] == [(1, "the champion rule"), (2, "Tester")]
    for row in rows:
        result = Result.load(Path(project.client().download_artifacts(row.run_id, "result.json", str(project.root))))
        assert octavo.pull(f"net/{row.version}", "out.onnx").sha256 == result.quantized.sha256

    pulled = octavo.pull("net", "out.onnx")
    assert (pulled.version, pulled.target, pulled.retrained) == (2, "portable", None)
    assert sha256(project.root / "models/net.onnx").startswith(pulled.float_weights)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", locate().uri)
    mlflow.set_tracking_uri(None)
    (answer,) = mlflow.pyfunc.load_model("models:/net@champion").predict(["data/digits/0/0.png"])
    assert answer["labels"][0]["label"] == octavo.predict("out.onnx", "data/digits/0/0.png")[0].labels[0].label

    assert promote("net", None, rollback=True).version == 1
    assert "It is the champion" not in project.client().get_model_version("net", "2").description


def test_it_keeps_its_champion_through_the_upgrade(project):
    project.run_stages()
    assert publish_all(project.workspace)[0][1].champion == 2
    assert octavo.pull("net", "out.onnx").retrained is None


def test_a_better_retraining_takes_over_from_its_champion(project):
    write_digits(project.root / "data/digits", count=500)
    write_classifier(project.root / "models/net.onnx")
    project.run_stages()
    ((_, published),) = publish_all(project.workspace)
    assert published.champion == published.version > 3
    assert (compare()[-1].version, compare()[-1].verdict) == (2, "measured again")
