"""From a downloaded zip to a pulled model, with the real make, DVC and MLflow. The tests are the steps of one story."""

import json
import re
import shutil

import mlflow
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests.pipeline.projects import PIPELINE_FILES, REPOSITORY, SCRIPTS, Project, stages_run

OWN_FILES = ("models/cifar_weights.pth", "models/cifar_model.onnx", "models/digits/model.onnx", "data/cifar/a.jpg")
PREPARING = {f"{stage}@digits" for stage in ("data", "train", "fetch", "export")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """No .git, no git identity, no host in reach and nothing cached."""
    pytest.importorskip("torch")
    home, root = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("my octavo")
    (root / ".dvc").mkdir()
    for name in (*PIPELINE_FILES, "Makefile"):
        shutil.copyfile(REPOSITORY / name, root / name)
    shutil.copytree(REPOSITORY / "src", root / "src")
    (root / ".venv").mkdir()
    (root / ".venv/bin").symlink_to(SCRIPTS)
    text = (root / "params.yaml").read_text()
    for key, value in {"min_speedup": 0, "max_drop": 5, "runs": 10, "cross_check": 8, "samples": 64}.items():
        text = re.sub(rf"(?m)^(  {key}:) \S+", rf"\1 {value}", text, count=1)
    (root / "params.yaml").write_text(text)
    env = {"HOME": home, "XDG_CONFIG_HOME": home, "OCTAVO_CACHE": home / "cache", "HF_HOME": home / "hub"}
    return Project(root, {key: str(value) for key, value in env.items()} | {"HF_HUB_OFFLINE": "1"})


@pytest.fixture(scope="module")
def first_run(project):
    # The tests' own environment stands in for the one that make would install.
    output = project.run("make", "--assume-old", ".venv/.run", "repro")
    for name in OWN_FILES:
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text("mine")
    return output


def test_make_repro_ends_with_a_table_the_skips_and_what_to_try(project, first_run):
    ending = first_run[first_run.index("Running stage 'publish'") :]
    assert re.search(r"digits +top-1 +9\d\.\d", ending)
    assert re.search(r"cifar.*skipped.*Connection refused.*-S data\.cifar10\.source=", ending)
    assert re.search(r"resnet18.*skipped.*HF_HUB_OFFLINE", ending)
    assert "octavo pull digits -o digits.int8.onnx" in ending
    assert "data.cifar10.source" in (project.root / "reports/octavo.html").read_text()
    assert "digits.top1" in project.run("dvc", "metrics", "show")


def test_both_runtimes_score_and_time_both_files(project, first_run):
    result = project.result("digits")
    assert [(found.runtime, found.error) for found in result.evaluations] == [("onnxruntime", None), ("tinygrad", None)]
    assert result.evaluations[1].agrees
    assert all(timed.reference.p50_ms > 0 and timed.quantized.p50_ms > 0 for timed in result.benchmarks)


def test_the_champion_reads_digits_with_onnxruntime_alone_and_through_mlflow(project, first_run, tmp_path, monkeypatch):
    project.run("octavo", "pull", "digits", "-o", tmp_path / "digits.onnx", cwd="models")
    digits = load_digits()
    images = [Image.fromarray(np.uint8(image * 255 / 16)).resize((32, 32), Image.BILINEAR) for image in digits.images]
    batch = np.repeat(np.float32(images[:200])[:, None] / 127.5 - 1, 3, axis=1)
    session = onnxruntime.InferenceSession(tmp_path / "digits.onnx")
    feed = {session.get_inputs()[0].name: batch}
    (logits,) = session.run(None, feed)
    assert np.mean(logits.argmax(axis=1) == digits.target[:200]) > 0.9

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.root}/mlflow.db")
    (served,) = mlflow.pyfunc.load_model("models:/digits@champion").predict(feed).values()
    np.testing.assert_allclose(served, logits, atol=1e-4)


def test_a_second_repro_runs_nothing_and_adds_nothing(project, first_run):
    before = [run.info.run_id for run in project.runs()], project.versions()
    assert stages_run(project.run("dvc", "repro")) == {"plan", "publish"}
    assert ([run.info.run_id for run in project.runs()], project.versions()) == before
    assert len(before[0]) == len(before[1]) == 1


def test_an_experiment_reruns_only_what_it_touches_and_stands_beside_the_baseline(project, first_run):
    # tinygrad has had its turn, and takes most of the time.
    output = project.run(
        "dvc", "exp", "run", "-n", "channels", "-S", "quant.per_channel=true", "-S", "runtimes=[onnxruntime]"
    )
    assert "quantize@digits" in stages_run(output)
    assert not stages_run(output) & PREPARING
    assert not {stage for stage in stages_run(output) if "cifar" in stage or "resnet18" in stage}

    runs = [(run.data.tags["dvc.experiment"], run.data.params["quant.per_channel"].lower()) for run in project.runs()]
    assert runs == [("baseline", "false"), ("channels", "true")]
    assert [version[:2] for version in project.versions()] == [("digits", 1), ("digits", 2)]

    documented = re.search(r"(?m)^dvc exp show .*", (REPOSITORY / "docs/pipeline.md").read_text())[0]
    header, *rows = project.run("sh", "-c", f"{documented} --csv").splitlines()
    assert "quant.per_channel" in header
    assert "models/" not in header
    assert {"baseline", "channels"} <= {row.split(",")[0] for row in rows}
    compared = project.json("dvc", "metrics", "diff", "baseline", "--all")["metrics.json"]["digits.top1"]
    assert compared["old"] > 90 and compared["new"] > 90


def test_dvc_draws_the_plots(project, first_run):
    project.run("dvc", "plots", "show")
    page = (project.root / "dvc_plots/index.html").read_text()
    assert "Speed-up against size" in page
    assert "digits-classes.png" in page


def test_a_queued_experiment_runs_its_own_snapshot_of_the_code_and_reaches_the_same_store(project, first_run):
    stage = project.root / "src/octavo/jobs/quantize.py"
    original = stage.read_text()
    stage.write_text(original + 'print("as it was when queued")\n')
    project.run("dvc", "exp", "run", "--queue", "-n", "queued", "-S", "quant.calibration=minmax")
    stage.write_text(original)

    output = project.run("dvc", "exp", "run", "--run-all")
    assert "as it was when queued" in output
    assert not stages_run(output) & PREPARING
    assert project.runs()[-1].data.tags["dvc.experiment"] == "queued"
    assert len(project.versions()) == 3


def test_a_temporary_experiment_reaches_the_same_store_and_a_new_gate_reruns_only_the_report(project, first_run):
    versions = project.versions()
    output = project.run("dvc", "exp", "run", "--temp", "-n", "strict", "-S", "gate.max_size=0.01")
    assert stages_run(output) == {"plan", "report", "publish"}
    tags = project.runs()[-1].data.tags
    assert (tags["dvc.experiment"], tags["verdict"]) == ("strict", "fail")
    assert project.versions() == versions


def test_a_misspelt_key_stops_in_plan_and_its_remedy_works(project, first_run):
    output = project.run("dvc", "exp", "run", "-S", "+quant.per_chanel=true", status=None)
    assert 'quant.per_chanel: unknown key; did you mean "per_channel"?' in output
    assert stages_run(output) == {"plan"}
    assert not project.drafts()
    remedy = re.search(r"run: (dvc exp run .*)", output)[1]
    assert stages_run(project.run("sh", "-c", remedy)) == {"plan", "publish"}


def test_the_users_own_files_survive_all_that_and_applying_the_baseline(project, first_run):
    project.run("dvc", "exp", "apply", "baseline")
    assert json.loads((project.root / "metrics.json").read_text())["digits"]["top1"] > 90
    assert project.result("digits").spec.quant.per_channel is False
    assert [(project.root / name).read_text() for name in OWN_FILES] == ["mine"] * len(OWN_FILES)
