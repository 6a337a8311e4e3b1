"""No file of a project holds the secret of a model's or a data set's URL."""

import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

import octavo
from octavo.core.errors import OctavoError
from octavo.pipeline import step
from tests.pipeline.projects import Project, write_classifier, write_digits
from tests.sources.server import serving


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KEY", "SECRET")
    write_classifier(tmp_path / "net.onnx"), write_digits(tmp_path / "digits", 40)
    archive = Path(shutil.make_archive(tmp_path / "digits", "zip", tmp_path / "digits"))
    with serving() as host:
        host.files = {"/net.onnx": (tmp_path / "net.onnx").read_bytes(), "/digits.zip": archive.read_bytes()}
        yield host


def with_urls(folder, model, data):
    return Project.make(folder, models={"net": {"source": model, "data": "digits"}}, data={"digits": data})


@pytest.mark.parametrize("key", ["models.net.source", "data.digits.source"])
def test_plan_writes_nothing_for_a_secret_and_gives_the_upgrade_step(tmp_path, key):
    urls = ["http://u:SECRET@127.0.0.1:9/file?token=SECRET", "http://127.0.0.1:9/file"]
    project = with_urls(tmp_path, *(urls if key.startswith("models") else urls[::-1]))
    with pytest.raises(OctavoError, match=rf"params.yaml: {key}: .*\$URL_TOKEN.*netrc.*revoke") as refused:
        project.plan()
    assert "SECRET" not in str(refused.value) and not project.workspace.planned.exists()


def test_the_stages_take_a_secret_from_the_environment_and_store_none(tmp_path, host):
    url = host.url.replace("://", "://me:$KEY@")
    project = with_urls(tmp_path / "project", f"{url}/net.onnx?token=${{KEY}}", f"{url}/digits.zip?token=$KEY")
    project.plan()
    for stage in ("data", "fetch", "export", "calibrate"):
        step.run(project.workspace, "net", stage)
    assert {request.path for request in host.requests} == {"/net.onnx?token=SECRET", "/digits.zip?token=SECRET"}
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
    with Repo(str(project.commit().root)) as repository:  # DVC has a use of its own for ${...}
        assert "fetch@net" in {stage.name for stage in repository.index.stages}


def test_a_specs_own_data_is_fetched_with_its_secret(tmp_path, host):
    (tmp_path / "net.yaml").write_text(f"source: net.onnx\ntask: classify\ndata: {host.url}/digits.zip?token=$KEY\n")
    assert octavo.evaluate(tmp_path / "net.yaml", None).samples == 40
    assert {request.path for request in host.requests} == {"/digits.zip?token=SECRET"}
