"""A project of the first release, run by this one.

`project_v1/` holds the two files that its `octavo init` and `octavo add` wrote, and they are never edited. Its dvc.yaml
has another name there, since DVC would take it for a part of this repository's own pipeline.
"""

import shutil
from pathlib import Path

import octavo
from octavo.commands.store import compare
from tests.formats.stores import restore_store
from tests.pipeline.projects import Project, stages_run, write_classifier, write_digits

HERE = Path(__file__).parent


def test_it_runs_with_its_own_files_and_what_it_stored_still_opens(tmp_path, monkeypatch):
    project = Project.make(tmp_path)
    shutil.copy(HERE / "project_v1/pipeline.yaml", tmp_path / "dvc.yaml")
    shutil.copy(HERE / "project_v1/params.yaml", tmp_path)
    write_digits(tmp_path / "data/digits")
    write_classifier(tmp_path / "models/net.onnx")
    restore_store(tmp_path, HERE / "v1/mlflow.json", HERE / "v1/model.onnx")

    ran = stages_run(project.commit().run("dvc", "repro"))

    assert {"quantize@net", "evaluate@net-tinygrad", "publish"} <= ran
    assert (tmp_path / "params.yaml").read_bytes() == (HERE / "project_v1/params.yaml").read_bytes()
    monkeypatch.chdir(tmp_path)
    # The stored champion comes from a far narrower model, and loses to today's on today's images.
    assert [(row.version, row.champion, row.verdict) for row in compare()] == [
        (1, False, "pass"),
        (2, True, "pass"),
        (1, False, "measured again"),
    ]
    assert octavo.pull("net/2", "new.onnx").sha256 == project.result("net").quantized.sha256
    assert octavo.pull("net/1", "old.onnx").path.read_bytes() == (HERE / "v1/model.onnx").read_bytes()
    assert len(octavo.predict("old.onnx", "data/digits/0/0.png")) == 1
