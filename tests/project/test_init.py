import os

import pytest

from octavo.config.spec import Quant
from octavo.core import git
from octavo.core.errors import OctavoError
from octavo.core.root import find_root
from octavo.core.shipped import shipped
from octavo.models.schema import read_params
from octavo.project.init import init
from tests.tracking.builders import new_user, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("new_user")


def contents(folder):
    found = (
        path
        for path in folder.rglob("*")
        if path.is_file() and not {".git", "tmp"} & set(path.relative_to(folder).parts)
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def repository(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    git.tell(folder, "init", "--quiet")
    git.tell(folder, "config", "user.name", "Owner")
    git.tell(folder, "config", "user.email", "owner@localhost")
    git.tell(folder, "add", ".")
    git.tell(folder, "commit", "--quiet", "--message", "Mine")
    return git.ask(folder, "rev-parse", "HEAD")


def test_a_new_user_gets_a_committed_project_and_a_second_call_changes_nothing(tmp_path):
    folder = tmp_path / "my project é"
    folder.mkdir()
    (folder / "private.onnx").write_text("mine")
    assert init(folder).root == folder
    assert git.ask(folder, "status", "--porcelain") == "?? private.onnx"
    assert git.ask(folder, "config", "--global", "user.email") is None
    assert (folder / "dvc.yaml").read_text() == shipped("dvc.yaml")
    params = read_params(folder / "params.yaml")
    assert (params.models, params.data, params.quant) == ({}, {}, Quant())
    assert params.runtimes == ("onnxruntime",)

    before = contents(folder), git.ask(folder, "rev-parse", "HEAD")
    assert init(folder).written == ()
    assert (contents(folder), git.ask(folder, "rev-parse", "HEAD")) == before


def test_a_git_repository_keeps_its_history_identity_and_rules(tmp_path):
    head = repository(tmp_path, **{".gitignore": "*.log\r\n/mlflow.db*", "README.md": "Mine"})
    (tmp_path / "README.md").write_text("Edited")
    assert not init(tmp_path).committed
    assert (git.ask(tmp_path, "rev-parse", "HEAD"), git.ask(tmp_path, "config", "user.name")) == (head, "Owner")
    rules = (tmp_path / ".gitignore").read_bytes()
    assert rules.startswith(b"*.log\r\n/mlflow.db*\r\n")
    assert (rules.count(b"mlflow.db"), b"/build/" in rules) == (1, False)
    assert git.ask(tmp_path, "check-ignore", "models/built/x")
    assert git.ask(tmp_path, "check-attr", "eol", "README.md").endswith("unspecified")
    assert "README.md" not in git.ask(tmp_path, "diff", "--cached", "--name-only")


def test_beside_another_dvc_pipeline_ours_goes_in_a_subfolder_of_the_same_dvc_project(tmp_path, monkeypatch):
    repository(tmp_path, **{"dvc.yaml": "stages:\n  train:\n    cmd: echo mine\n", "params.yaml": "lr: 1 # mine\n"})
    run("dvc", "init", cwd=tmp_path)
    before = contents(tmp_path)
    assert init(tmp_path).root == tmp_path / "quantization"
    assert {name: data for name, data in contents(tmp_path).items() if not name.startswith("quantization/")} == before
    assert not (tmp_path / "quantization" / ".dvc").exists()
    monkeypatch.chdir(tmp_path)
    assert find_root() == tmp_path / "quantization"
    assert {"train", "quantization/dvc.yaml:plan"} <= set(
        run("dvc", "stage", "list", "--all", "--name-only").stdout.split()
    )


def test_a_file_that_dvc_would_delete_as_an_output_is_kept_clear_of(tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    root = init(tmp_path).root
    assert (root, (tmp_path / "metrics.json").read_text()) == (tmp_path / "quantization", "mine")
    assert git.ask(root, "ls-files", "dvc.yaml", ".dvc/config").split() == [".dvc/config", "dvc.yaml"]


def test_a_folder_that_the_repository_around_it_ignores_gets_its_own(tmp_path):
    repository(tmp_path, **{".gitignore": "scratch/\n"})
    root = init(tmp_path / "scratch" / "one").root
    assert git.ask(root, "rev-parse", "--show-toplevel") == str(root)


def test_a_file_or_a_machine_without_git_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OctavoError, match="is a file"):
        init(tmp_path / "file")
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(OctavoError, match="needs git"):
        init(tmp_path)
    assert not (tmp_path / "dvc.yaml").exists()
