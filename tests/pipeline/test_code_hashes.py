"""A change to Octavo's own code reruns the stages that it affects."""

import json
import sys
import threading
from collections import defaultdict

import pytest

from octavo.pipeline import code_hashes, dag, stamps, step
from octavo.pipeline.stages import report
from tests.pipeline.projects import Project, write_digits

# These carry files, settings and messages, and shape no output. What they carry is hashed as data.
CARRIERS = ("core/", "sources/", "pipeline/", "quantizer/model_file.py")
# Training also finds its images and reads its settings, which DVC hashes. It asks whether the task trains, and
# saves the weights as they are.
AROUND_TRAINING = ("config/", "datasets/", "tasks/__init__.py", "pytorch/checkpoint.py")
FACTORY = ("pytorch/cnn.py", "pytorch/optional.py")


def covered(stage):
    return {path.relative_to(stamps.PACKAGE).as_posix() for path in stamps.code_files(stage)}


def files_called(function, *arguments):
    """Octavo's files whose functions run, other than while a module is imported."""
    found, package = set(), f"{stamps.PACKAGE}/"

    def note(frame, event, _):
        name = frame.f_code.co_filename
        if name.startswith(package) and name not in found:
            while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
                frame = frame.f_back
            if frame is None:
                found.add(name)

    threading.settrace(note)
    sys.settrace(note)
    try:
        function(*arguments)
    finally:
        sys.settrace(None)
        threading.settrace(None)
    return {name.removeprefix(package) for name in found}


def test_all_the_code_that_a_stage_really_runs_is_in_its_hash(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    net = {"source": "octavo.pytorch.cnn:small_cnn", "args": {"width": 4}, "train": {"epochs": 6, "batch_size": 16}}
    net |= {"task": "classify", "preprocess": {"size": 8, "resize": "stretch"}, "data": "digits"}
    project = Project.make(tmp_path, models={"net": net}, quant={"search": True})
    write_digits(tmp_path / "digits")
    project.plan()
    called = defaultdict(set)
    for name in dag.steps(("onnxruntime",)):
        called[dag.stage_of(name).name] = files_called(step.run, project.workspace, "net", name)
    called["report"] = files_called(report.run, project.workspace)

    assert set(called) == set(stamps.CODE) and "pytorch/training.py" in called["train"]
    spared = defaultdict(lambda: CARRIERS, train=(*CARRIERS, *AROUND_TRAINING, *FACTORY))
    missed = {
        stage: sorted(file for file in files - covered(stage) if not file.startswith(spared[stage]))
        for stage, files in called.items()
    }
    assert missed == {stage: [] for stage in called}


def test_each_name_in_the_table_exists():
    assert [name for names in stamps.CODE.values() for name in names if not (stamps.PACKAGE / name).exists()] == []


def test_templates_and_class_names_count_as_code():
    assert "report/templates/page.html" in covered("report")
    assert "datasets/labels/imagenet.txt" in covered("data")


def test_training_depends_on_a_handful_of_files():
    assert len(covered("train")) < 10
    assert not any(file.startswith(("tasks/", "config/", "graph/")) for file in covered("train"))
    assert [path.name for path in code_hashes.users_files("octavo.pytorch.cnn:small_cnn", ())[0]] == ["cnn.py"]


@pytest.mark.parametrize("stage", ["data", "train", "export", "benchmark"])
def test_a_change_to_the_quantizer_leaves_other_stages_alone(stage):
    float_baseline = {file for file in covered("benchmark") if file.startswith("quantizer/backends/litert/")}
    of_quantizer = {file for file in covered(stage) if file.startswith("quantizer/")}
    assert of_quantizer == (float_baseline if stage == "benchmark" else set())


@pytest.mark.parametrize(("code", "expected"), [("import torch", set()), ("import timm", {"timm"})])
def test_training_depends_on_the_model_libraries_that_its_factory_uses(tmp_path, code, expected):
    net = {"source": "net.py:build", "train": {"epochs": 1}, "preprocess": {"size": 8}, "data": "builtin:digits"}
    project = Project.make(tmp_path, models={"net": net})
    (tmp_path / "net.py").write_text(code)
    libraries = json.loads(project.plan()["net/train.json"])["stamp"]["libraries"]
    assert set(libraries) == {"numpy", "pillow", "torch", *expected}


def test_a_users_package_is_followed_through_relative_imports(tmp_path):
    (tmp_path / "zoo/parts").mkdir(parents=True)
    for name, text in {
        "__init__": "",
        "nets": "from .parts import stem",
        "parts/stem": "from .. import sizes",
        "sizes": "",
    }.items():
        (tmp_path / f"zoo/{name}.py").write_text(text)
    before = code_hashes.users("zoo.nets:build", (tmp_path,))
    (tmp_path / "zoo/sizes.py").write_text("WIDTH = 2")
    assert code_hashes.users("zoo.nets:build", (tmp_path,)) != before
