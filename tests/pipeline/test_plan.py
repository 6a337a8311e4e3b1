"""What `plan` refuses, and which configs each kind of change rewrites."""

import os
import shutil

import pytest

from octavo.core.errors import OctavoError
from octavo.pipeline import stamps
from octavo.pipeline.planned import PlannedModels
from octavo.pipeline.stages import plan
from octavo.runtimes.machine import fingerprint
from tests.pipeline.projects import NET, Project, write_classifier

MEASURED = {"evaluate-onnxruntime", "report"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Project.with_net(tmp_path_factory.mktemp("original"))


@pytest.fixture
def project(original, tmp_path):
    return Project(shutil.copytree(original.root, tmp_path / "project"))


def rewritten(project, change):
    before = project.plan()
    change()
    after = project.plan()
    return {name.rpartition("/")[2].removesuffix(".json") for name in after if after[name] != before.get(name)}


@pytest.mark.parametrize(
    ("change", "configs"),
    [
        ({"quant": {"per_channel": False}}, {"quantize", *MEASURED}),
        ({"models": {"net": {"quant": {"per_channel": False}}}}, {"quantize", *MEASURED}),
        ({"quant": {"engine": "onnxruntime"}}, {"calibrate", "quantize", *MEASURED}),
        ({"gate": {"max_drop": 2}}, {"report"}),
        ({"benchmark": {"threads": 2}}, {"benchmark-onnxruntime"}),
        ({"evaluate": {"samples": 50}}, {"data"}),
        ({"models": {"net": {"preprocess": {"mean": 0.5}}}}, {"fetch", "report"}),
        ({"data": {"unused": {"source": "nowhere"}}}, set()),
    ],
)
def test_a_parameter_rewrites_only_the_configs_that_use_it(project, change, configs):
    assert rewritten(project, lambda: project.edit(**change)) == configs


def test_configs_are_the_same_in_any_folder(original, project):
    assert project.plan() == original.plan()


def test_a_changed_model_file_is_seen(project):
    assert rewritten(project, lambda: write_classifier(project.root / "models/net.onnx", width=8)) == {"fetch"}


def test_an_image_changed_in_place_is_seen_though_its_size_and_date_stay(project):
    image = project.root / "data/digits/0/0.png"

    def change():
        stat = image.stat()
        image.write_bytes(image.read_bytes()[::-1])
        os.utime(image, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert rewritten(project, change) == {"data"}


def test_touching_an_image_or_leaving_litter_changes_nothing(project):
    def change():
        (project.root / "data/digits/0/0.png").touch()
        (project.root / "data/digits/.DS_Store").write_text("litter")

    assert rewritten(project, change) == set()


def test_labels_that_lie_outside_the_named_folder_are_seen(project):
    shutil.copytree(project.root / "data/digits/0", project.root / "data/yolo/images/val")
    label = project.root / "data/yolo/labels/val/0.txt"
    label.parent.mkdir(parents=True)
    label.write_text("0 0.5 0.5 0.2 0.2\n")
    project.edit(models={"net": {"data": "data/yolo/images/val"}})
    assert rewritten(project, lambda: label.write_text("0 0.5 0.5 0.4 0.4\n")) == {"data"}


@pytest.mark.parametrize("factory", ["nets.py:build", "nets:build"])
def test_a_factory_is_seen_through_the_modules_that_it_imports(project, factory):
    (project.root / "nets.py").write_text("def build():\n    from blocks import WIDTH\n")
    (project.root / "blocks.py").write_text("WIDTH = 8\n")
    project.edit(models={"net": {"source": factory, "train": {"epochs": 1}}})
    assert rewritten(project, lambda: (project.root / "other.py").write_text("")) == set()
    assert rewritten(project, lambda: (project.root / "blocks.py").write_text("WIDTH = 9\n")) == {"train", "fetch"}


def test_a_checkpoint_replaces_training_and_its_content_counts(project):
    weights = project.root / "models/mine.pth"
    weights.write_text("one")
    project.edit(models={"net": {"source": "octavo.pytorch.cnn:small_cnn", "train": {}, "weights": "models/mine.pth"}})
    assert b'"idle": true' in project.plan()["net/train.json"]
    assert rewritten(project, lambda: weights.write_text("two")) == {"fetch"}


@pytest.mark.parametrize(
    ("other", "configs"),
    [
        ({"cpu": "another"}, {"benchmark-onnxruntime"}),
        ({"cpu_class": "another"}, {"benchmark-onnxruntime", "evaluate-onnxruntime"}),
    ],
)
def test_timings_depend_on_the_machine_and_scores_on_its_class(project, monkeypatch, other, configs):
    machine = fingerprint().model_copy(update=other)
    assert rewritten(project, lambda: monkeypatch.setattr(plan, "fingerprint", lambda: machine)) == configs


def test_a_new_version_of_a_library_reaches_the_stages_that_use_it(project, monkeypatch):
    real = stamps.library_version
    newer = lambda library: "99" if library == "pillow" else real(library)  # noqa: E731
    changed = rewritten(project, lambda: monkeypatch.setattr(stamps, "library_version", newer))
    assert changed == {"data", "calibrate", "quantize", "evaluate-onnxruntime"}


def test_a_models_override_keeps_the_other_global_keys(project):
    project.edit(quant={"per_channel": False}, models={"net": {"quant": {"samples": 64}}, "plain": NET})
    project.plan()
    models = PlannedModels.load(project.workspace.model_list).models
    assert [(entry.spec.quant.per_channel, entry.spec.quant.samples) for entry in models.values()] == [
        (False, 64),
        (False, 32),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quant": {"mode": "statik"}}, r"quant\.mode: expected 'static'.*received 'statik'.*Mend it in params\.yaml"),
        ({"models": {"net": {"gate": {"max_dorp": 1}}}}, r"-S '~models\.net\.gate\.max_dorp'"),
        ({"models": {"net": {"data": "data/digit"}}}, r'models\.net: data: no folder or file "data/digit".*"digits"'),
        ({"models": {"net": {"data": None}}}, r"models\.net\.data: missing"),
        ({"models": {"net": {"source": "models/nett.onnx"}}}, r'does not exist; did you mean "net\.onnx"'),
        ({"models": {"net": {"source": "params.yaml"}}}, "not an ONNX model"),
        ({"models": {"net": {"version": 99}}}, r"models\.net has format version 99"),
        ({"models": {"v1.2": NET}}, 'Try "v1_2"'),
        ({"models": {"Net": NET}}, "would share a folder"),
        ({"runtimes": ["onnxruntime", "tinygard"]}, 'did you mean "tinygrad"'),
        ({"runtimes": ["tinygrad"]}, "expected onnxruntime among them"),
        ({"quant": {"engine": "onnxruntime", "mode": "weights"}}, r"models\.net: .*weights"),
        ({"version": 99}, "format version 99"),
    ],
)
def test_bad_parameters_are_refused_with_their_cause_and_nothing_written(project, change, message):
    shutil.rmtree(project.workspace.planned, ignore_errors=True)
    project.edit(**change)
    with pytest.raises(OctavoError, match=message):
        project.plan()
    assert not project.workspace.planned.exists()


def test_a_search_depends_on_the_users_metric(project):
    file = project.root / "scores.py"
    file.write_text("def margin(found, target):\n    return 1\n")
    project.edit(models={"net": {"metric": "scores.py:margin", "quant": {"search": True}}})
    changed = rewritten(project, lambda: file.write_text(file.read_text().replace("1", "2")))
    assert changed == {"quantize", "evaluate-onnxruntime"}


def test_an_edit_of_the_users_metric_repeats_only_the_scoring(project):
    file = project.root / "scores.py"
    file.write_text("def margin(found, target):\n    return 1\n")
    assert rewritten(project, lambda: project.edit(models={"net": {"metric": "scores.py:margin"}})) == MEASURED
    assert rewritten(project, lambda: file.write_text(file.read_text().replace("1", "2"))) == {"evaluate-onnxruntime"}
    project.run_stages()
    result = project.result("net")
    assert (result.metric, result.score.value, result.spec.metric) == ("metric", 2, "scores.py:margin")
