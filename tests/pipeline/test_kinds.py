"""Every task and mode as an entry of params.yaml, and the gate's refusals."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from octavo.config.reading import read_yaml
from octavo.core.files import sha256
from octavo.datasets.dataset import Dataset
from octavo.jobs.calibrate import calibrate
from octavo.pipeline.stages import publish
from tests.pipeline.projects import NET, Project, serving, write_digits

HEADS = [f"/model.24/m.{head}/Conv_output_0" for head in range(3)]
STOCK = {"engine": "onnxruntime", "per_channel": False}


def entry(shared, name, data, **keys):
    spec = read_yaml(shared / f"specs/{name}.yaml")
    return spec | {"source": str(shared / "specs" / spec["source"]), "data": data, **keys}


def test_every_mode_and_recipe(tmp_path):
    modes = {mode: NET | {"quant": {"mode": mode}} for mode in ("dynamic", "weights", "fp16")}
    others = {
        "stock": NET | {"quant": STOCK},
        "pixels": NET | {"quant": {"input": "uint8"}},
        "budget": NET | {"quant": {"max_error": 5}},
        "named": NET | {"classes": "models/names.txt"},
        "cut": NET | {"task": "generic", "outputs": ["r2"]},
    }
    project = Project.with_net(tmp_path, models=modes | others)
    (tmp_path / "models/names.txt").write_text("\n".join("0123456789"))
    project.run_stages()

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics.pop("cut")["sqnr_db"] > 25
    assert {name: numbers["top1"] > 75 for name, numbers in metrics.items()} == dict.fromkeys(metrics, True)
    assert len(metrics) == 8
    assert len({project.result(name).quantized.sha256 for name in ("net", "stock", "pixels", *modes)}) == 6
    assert 0.5 < project.result("fp16").size_ratio < 0.55


@pytest.mark.parametrize("engine", ["octavo", "onnxruntime"])
def test_the_statistics_depend_on_no_key_of_the_recipe_that_their_order_leaves_out(tmp_path, engine):
    recipe = {"engine": engine, "per_channel": False, "activations": "int8", "input": "uint8", "exclude": ["conv1"]}
    project = Project.with_net(tmp_path, quant=recipe)
    project.run_stages()
    images = Dataset.load(tmp_path / "data/built/net/calibration.json", tmp_path)
    calibrate(project.workspace.model("net", "export"), project.result("net").spec, images, tmp_path / "whole.npz")
    assert sha256(tmp_path / "whole.npz") == sha256(tmp_path / "models/built/net/calibrate/statistics.npz")


def test_a_cut_detector_landmarks_and_a_generic_model_through_dvc(shared, tmp_path):
    coco, faces = shared / "data/coco256/images", str(shared / "data/faces200")
    recipe = {"target": "accelerator", "input": "uint8", "layout": "nchw"}
    generic = {"source": str(shared / "models/super_resolution.onnx"), "preprocess": {"channels": "gray"}}
    models = {
        "yolo": entry(shared, "yolov5n", "coco", outputs=HEADS, opset=13, quant=recipe),
        "face": entry(shared, "face_landmarks", faces),
        "sharpen": generic | {"task": "generic", "data": faces},
    }
    data = {"coco": {"source": str(coco / "val2017"), "calibration": str(coco / "train2017")}}
    project = Project.make(tmp_path, models=models, data=data, quant={"samples": 4}, evaluate={"samples": 8}).commit()
    project.run("dvc", "repro")

    metrics = project.json("dvc", "metrics", "show")[""]["data"]["metrics.json"]["data"]
    assert metrics["yolo"]["map"] > 20
    assert metrics["face"]["drift_px"] < 5
    assert metrics["sharpen"]["sqnr_db"] > 25
    project.run("octavo", "pull", "yolo/1", "-o", "yolo.onnx")
    graph = onnx.load(tmp_path / "yolo.onnx").graph
    assert [output.name for output in graph.output] == HEADS
    assert graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_a_ruined_a_slower_and_a_wrongly_labelled_model_are_logged_refused_and_never_champion(shared, tmp_path):
    imagenet = str(shared / "data/imagenet-val1300")
    models = {
        "ruined": entry(shared, "mobilenetv1", imagenet, quant=STOCK),
        # Several times slower than float, and the limit is set where no load on the machine can decide the outcome.
        "slower": entry(
            shared, "squeezenet", imagenet, quant=STOCK | {"mode": "dynamic"}, gate={"min_speedup": 3, "max_drop": 50}
        ),
        "mislabelled": NET | {"data": "data/mislabelled"},
    }
    project = Project.with_net(tmp_path, models=models, evaluate={"samples": 64}, benchmark={"runs": 40})
    write_digits(tmp_path / "data/mislabelled", shift=5)
    project.run_stages()
    publish.run(project.workspace)

    failed = {name: [c.key for c in project.result(name).verdict.checks if c.status == "fail"] for name in models}
    assert failed == {"ruined": ["max_drop"], "slower": ["min_speedup"], "mislabelled": ["min_float"]}
    tags = {run.data.params["model"]: run.data.tags for run in project.runs()}
    reasons = {"ruined": "over the limit", "slower": "slower than float", "mislabelled": "wrong labels"}
    for name, reason in reasons.items():
        assert tags[name]["verdict"] == "fail"
        assert reason in tags[name]["reason"]
    assert {name for name, *_ in project.versions()} == {"net", *models}
    assert project.champions() == {"net": 1}
    assert "quant.mode=static" in tags["slower"]["action"]
    assert "over the limit" in project.run("octavo", "pull", "ruined", "-o", "ruined.onnx", status=2)


def test_the_report_takes_nothing_from_what_earlier_runs_left_behind(tmp_path):
    project = Project.with_net(tmp_path)
    project.run_stages()
    shutil.copytree(tmp_path / "models/built/net", tmp_path / "models/built/gone")
    (tmp_path / ".metrics.1.draft.json").write_text("what a killed report left")
    project.run_stages()
    assert not project.drafts()
    assert list(json.loads((tmp_path / "metrics.json").read_text())) == ["net"]


def test_a_project_without_models_runs_and_says_how_to_add_one(tmp_path):
    assert "octavo add NAME MODEL" in Project.make(tmp_path, models={}).commit().run("dvc", "repro")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quantise", "net"], 'did you mean "quantize"'),
        (["evaluate", "net"], "MODEL RUNTIME"),
        (["data", "x"], "dvc repro"),
    ],
)
def test_a_wrong_stage_command_says_what_was_expected(tmp_path, arguments, message):
    assert message in Project.make(tmp_path).run("octavo", "stage", *arguments, status=2)


def test_two_sources_that_differ_only_in_their_queries_are_kept_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    archives = {}
    for query, count in ("all", 120), ("few", 40):
        write_digits(tmp_path / query, count)
        archives[f"d.zip?file={query}"] = Path(
            shutil.make_archive(tmp_path / query, "zip", tmp_path / query)
        ).read_bytes()
    with serving(archives) as url:
        data = {"web": {"source": f"{url}/d.zip?file=all", "calibration": f"{url}/d.zip?file=few"}}
        project = Project.with_net(tmp_path / "project", data=data, models={"net": {"data": "web"}})
        project.run_stages()
    assert project.result("net").evaluation.samples == 120 - 32
