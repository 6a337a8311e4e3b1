import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from octavo.core import git
from octavo.project import doctor
from octavo.project.init import init
from tests.tracking.builders import new_user, octavo, put, run  # noqa: F401


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return tmp_path_factory.mktemp("pristine")


@pytest.fixture
def root(pristine, tmp_path, monkeypatch, new_user):  # noqa: F811
    init(pristine)
    root = shutil.copytree(pristine, tmp_path / "my project")
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    return root


def problems():
    return [finding for finding in doctor.examine() if finding.level == "problem"]


def follow(remedy):
    subprocess.run(remedy, shell=True, check=True)


def test_a_sound_project_has_no_problem_and_gains_no_file(root):
    lines = octavo("doctor").stdout.splitlines()
    assert {line.split()[1] for line in lines if line.startswith("ok")} == {"cpu", "compiler", "git", "dvc", "store"}
    assert git.ask(root, "status", "--porcelain", "--ignored", "--", ":!.dvc") == ""


def test_what_a_killed_experiment_leaves_is_named_and_the_remedies_work(root):
    (root / "dvc.yaml").write_text("stages:\n  plan:\n    cmd: kill -9 0 # octavo stage\n")
    killed = subprocess.run(["dvc", "exp", "run"], start_new_session=True, capture_output=True)
    assert killed.returncode == -9
    (root / ".dvc/tmp/rwlock").write_text("")
    found = problems()
    assert ["detached" in found[0].text, "rwlock" in found[1].text, len(found)] == [True, True, 2]
    assert "Remedy: git switch" in octavo("doctor", status=2).stdout
    for finding in found:
        follow(finding.remedy)
    assert problems() == []
    (root / "dvc.yaml").write_text("stages:\n  plan:\n    cmd: echo octavo stage\n")
    run("dvc", "exp", "run")
    assert git.ask(root, "branch", "--show-current")


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        ("git config --unset user.email", "no identity"),
        ("echo '*.lock' >> .gitignore", "git ignores dvc.lock"),
        ("rm -rf .git", "no git repository"),
        ("rm -rf .dvc", "no .dvc folder"),
        ("echo 'typo: 1' >> params.yaml", "typo: unknown key"),
        ("echo 'not a database' > mlflow.db", "mlflow.db is damaged"),
    ],
)
def test_each_fault_is_named(root, harm, named):
    follow(harm)
    (finding,) = problems()
    assert named in finding.text


def test_a_champion_without_its_file_is_named(root):
    put(root)
    shutil.rmtree(root / "mlartifacts")
    (finding,) = problems()
    assert "the file of net/1 is gone" in finding.text


def test_a_broken_compiler_is_named(root, monkeypatch):
    monkeypatch.setattr(doctor, "compiler", lambda _: shutil.which("false"))
    (finding,) = problems()
    assert (finding.topic, "ziglang" in finding.remedy) == ("compiler", True)


def test_parameters_that_plan_would_refuse_are_a_problem(root):
    (root / "params.yaml").write_text("runtimes: [onnxruntime, tinygard]\nmodels: {}\n")
    (found,) = problems()
    assert "tinygard" in found.text
