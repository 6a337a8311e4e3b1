"""A registered version is usable at once: its card's snippet runs, and its description says where it stands."""

import base64
import html
import re
import shutil
import sys

import mlflow
import numpy as np
import pytest
from PIL import Image

import octavo
from octavo.commands.store import promote
from octavo.core.files import sha256
from octavo.tracking.store.location import locate
from tests.datasets.builders import flat, save, tinted
from tests.tasks.builders import colour_classifier, constant, red_finder, scaler
from tests.tasks.test_shapes import CASES, LENIENT
from tests.tracking.builders import put, run

MODELS = {
    "classify": (lambda folder: colour_classifier(folder / "net.onnx"), ["classes=red,green,blue"], "red 0.9"),
    "detect": (lambda folder: red_finder(folder / "net.onnx"), ["decode=yolov7", "classes=ant,bee"], "bee 0.8"),
    "segment": (*CASES["segment"][:2], "bee 0.8"),
    "pose": (*CASES["pose"][:2], "[40.0, 28.0, 0.9]"),
    "semantic": (CASES["semantic"][0], ["classes=red,green,blue"], "red 1.0"),
    "embed": (*CASES["embed"][:2], "["),
    "landmarks": (lambda folder: constant(folder / "net.onnx", [[[10, 20], [30, 40]]]), [], "1 30.0 40.0"),
    "text": (lambda folder: constant(folder / "net.onnx", 9 * np.eye(3)[None, [1, 0, 2]]), ["classes=o,k"], "ok 0.9"),
    "image": (lambda folder: scaler(folder / "net.onnx", 2), [], "out0 [1, 3, 16, 16]"),
    "generic": (lambda folder: scaler(folder / "net.onnx", 2), [], "out0 [1, 3, 16, 16]"),
}


@pytest.fixture(autouse=True)
def mlflows_own_store(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    mlflow.set_tracking_uri(None)


def registered(root, task):
    make, settings, _ = MODELS[task]
    overrides = [*LENIENT, f"task={task}", *settings]
    octavo.quantize(make(root), flat(root / "images", 16), root / "int8.onnx", register="net", overrides=overrides)
    return save(tinted(0, 99, (64, 64)), root / "image.jpg", quality=100, subsampling=0)


@pytest.mark.parametrize("task", MODELS)
def test_the_snippet_goes_from_an_image_on_disk_to_named_answers(root, client, capsys, task):
    registered(root, task)
    (snippet,) = re.findall(r"```python\n(.*?)```", client.get_model_version("net", "1").description, re.DOTALL)
    capsys.readouterr()
    exec(snippet, {})
    assert MODELS[task][2] in capsys.readouterr().out and len(snippet.splitlines()) <= 10


def test_predict_takes_images_in_each_form_beside_arrays(root, monkeypatch):
    image, model = registered(root, "classify"), mlflow.pyfunc.load_model("models:/net/1")
    model.predict([image])
    monkeypatch.setattr("octavo.runtimes.load", None)  # The file is loaded once, not for each request.
    answers = model.predict([image, image.read_bytes(), Image.open(image)])
    assert [answer["labels"][0]["label"] for answer in answers] == ["red"] * 3
    zeros = np.zeros((2, 3, 16, 16), np.float32)
    assert model.predict({"image": zeros})["scores"].shape == model.predict(zeros)["scores"].shape == (2, 3)
    with pytest.raises(mlflow.MlflowException, match="Shape of input"):
        model.predict({"image": zeros[:, :2]})

    monkeypatch.setenv("__pyfunc_model_path__", "a server")
    assert model.predict([base64.b64encode(image.read_bytes()).decode()])[0]["labels"][0]["label"] == "red"
    with pytest.raises((ValueError, octavo.OctavoError)):
        model.predict([str(image)])


def test_each_version_says_why_it_is_or_is_not_the_champion(root, client):
    put(root, 0)
    put(root, 1, top1=81)
    put(root, 2, top1=70)
    put(root, 3, status="fail")
    assert notes(client, 4) == [
        "It was the champion before version 2 took over on DAY: version 2 scores better than version 1 (top1 81.00 "
        "against 80.00).",
        "It became the champion on DAY: version 2 scores better than version 1 (top1 81.00 against 80.00).",
        "It did not become the champion on DAY: version 3 scores worse than version 2 (top1 70.00 against 81.00).",
        "It did not become the champion on DAY: It loses 9 points of top-1, and the limit is 1.",
    ]
    described = client.get_registered_model("net").description
    assert "Version 2 became the champion on" in described and "task classify" in described


def notes(client, count):
    lines = (client.get_model_version("net", str(n + 1)).description.partition("\n")[0] for n in range(count))
    return [re.sub(r"\d{4}-\d\d-\d\d", "DAY", line.split("**")[1]) for line in lines]


@pytest.mark.parametrize("promoted", [1, 2, 3])
def test_after_a_move_in_mlflows_ui_a_promotion_leaves_one_card_that_claims_the_alias(root, client, promoted):
    for seed in range(3):
        put(root, seed, top1=80 - seed)
    client.set_registered_model_alias("net", "champion", "2")
    assert promote(f"net/{promoted}", "it is smaller").version == promoted
    assert [n for n, note in enumerate(notes(client, 3), 1) if note.startswith("It became")] == [promoted]
    assert promote(f"net/{promoted}", "again") is None


def test_the_card_gives_the_files_real_tensors_and_its_float_weights(root, client):
    registered(root, "classify")
    card = html.unescape(client.get_model_version("net", "1").description)
    assert "**Inputs:** image: float32 [N, 3, 16, 16]" in card and "nhwc" not in card.lower()
    assert "**Outputs:** scores: float32 [N, 3]" in card and "a colour image in RGB order" in card
    assert f"**Float weights:** SHA-256 {sha256(root / 'net.onnx')}" in card


def test_the_snippet_finds_its_store_from_any_folder_also_after_a_move(root, tmp_path, monkeypatch):
    image = registered(root, "classify")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(image, elsewhere)
    monkeypatch.chdir(root.rename(root.with_name("moved")))
    octavo.pull("net/1", "pulled.onnx")
    card = mlflow.MlflowClient(locate().uri).get_model_version("net", "1").description
    (snippet,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    assert "red 0.9" in run(sys.executable, "-c", snippet, cwd=elsewhere).stdout
    assert [path.name for path in elsewhere.iterdir()] == ["image.jpg"]


def test_a_runs_own_name_and_status_carry_the_decision(root, client):
    runs = [
        client.get_run(put(root, seed, **case).run_id).info
        for seed, case in enumerate([{}, {"status": "fail"}, {"stand_in": True}])
    ]
    assert [(run.status, re.sub(r"\S+MB", "MB", run.run_name)) for run in runs] == [
        ("FINISHED", "PASS 80.0% 2.00× MB net v1 per-channel"),
        ("FAILED", "FAIL 80.0% 2.00× MB net v2 per-channel"),
        ("FINISHED", "NOT VERIFIED 80.0% 2.00× MB net v3 per-channel"),
    ]
    assert not put(root, 1, status="fail").new_run
