"""Octavo installed outside its checkout, and used in a project of the user's own."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from octavo.core.files import sha256
from tests.pipeline.projects import QUICK, REPOSITORY, SCRIPTS, Project, stages_run, write_classifier, write_digits
from tests.tracking.builders import new_user, run  # noqa: F401

OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check")
SOURCES = ("pyproject.toml", "README.md", "LICENSE", "*.yaml", ".gitignore", ".dvcignore", ".gitattributes")


def install(folder, what):
    """A new environment with Octavo alone, which borrows this one's libraries but for PyTorch."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    run(folder / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile", what)
    return {path.relative_to(packages): sha256(path) for path in (packages / "octavo").rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder of programs. A wheel and a git URL install the same files, so one trial speaks for both."""
    folder = tmp_path_factory.mktemp("installed")
    source = folder / "source"
    shutil.copytree(REPOSITORY / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for pattern in SOURCES:
        for file in REPOSITORY.glob(pattern):
            shutil.copy(file, source)
    Project(source).commit()
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)  # the wheel, by way of an sdist
    from_wheel = install(folder / "wheel", next(folder.glob("*.whl")))
    assert install(folder / "git", f"git+{source.as_uri()}") == from_wheel
    shutil.rmtree(source)
    return folder / "wheel" / "bin"


@pytest.fixture
def user(installed, tmp_path, new_user):  # noqa: F811
    write_digits(tmp_path / "my images")
    write_classifier(tmp_path / "specs" / "net.onnx")
    spec = "source: net.onnx\ntask: classify\npreprocess: {resize: stretch, interpolation: nearest}\n"
    (tmp_path / "specs" / "net.yaml").write_text(spec)
    path = os.pathsep.join([str(installed), SCRIPTS, os.environ["PATH"]])
    return Project(tmp_path, {"PATH": path, "OCTAVO_CACHE": str(tmp_path / "cache")})


def test_init_add_repro_move_and_pull(user, installed):
    assert str(installed.parent) in user.run(installed / "python", "-c", "import octavo; print(octavo.__file__)")
    user.run("octavo", "init", "my project é")
    project = Project(user.root / "my project é", user.env)
    project.run("octavo", "add", "mine", "../specs/net.yaml", "--data", "../my images")
    project.edit(**QUICK)
    project.run("dvc", "repro")

    moved = Project(project.root.rename(user.root / "moved ü"), user.env)
    moved.run("octavo", "pull", "mine", "-o", "mine.onnx", cwd="models")
    assert sha256(moved.root / "models/mine.onnx") == moved.result("mine").quantized.sha256
    assert stages_run(moved.run("dvc", "repro")) == {"plan", "publish"}
    assert (len(moved.runs()), len(moved.versions())) == (1, 1)


def test_beside_another_pipeline_a_temporary_experiment_reaches_the_store(user):
    theirs = Project(user.root / "theirs", user.env)
    theirs.root.mkdir()
    (theirs.root / "dvc.yaml").write_text("stages:\n  train:\n    cmd: echo mine > mine.txt\n    outs: [mine.txt]\n")
    (theirs.root / "params.yaml").write_text("lr: 1\n")
    theirs.commit().run("dvc", "init")
    theirs.run("octavo", "init")
    theirs.run("octavo", "add", "mine", "../specs/net.yaml", "--data", "../my images")
    ours = Project(theirs.root / "quantization", user.env)
    ours.edit(**QUICK)
    ours.run("dvc", "exp", "run", "--temp", "-S", "quant.per_channel=false")
    theirs.run("octavo", "pull", "mine", "-o", "mine.onnx")
    assert [run.data.params["quant.per_channel"] for run in ours.runs()] == ["false"]
    assert stages_run(theirs.run("dvc", "repro")) == {"train"}
    assert (theirs.root / "params.yaml").read_text() == "lr: 1\n"
