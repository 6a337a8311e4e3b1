"""A registered version is usable at once: its card's snippet runs, and its description says where it stands."""

import base64
import re

import mlflow
import numpy as np
import pytest
from PIL import Image

import octavo
from tests.datasets.builders import flat, save, tinted
from tests.tasks.builders import colour_classifier, constant, red_finder, scaler
from tests.tasks.test_shapes import CASES, LENIENT
from tests.tracking.builders import put

MODELS = {
    "classify": (lambda folder: colour_classifier(folder / "net.onnx"), ["classes=red,green,blue"], "red 0.9"),
    "detect": (lambda folder: red_finder(folder / "net.onnx"), ["decode=yolov7", "classes=ant,bee"], "bee 0.8"),
    "segment": (*CASES["segment"][:2], "bee 0.8"),
    "pose": (*CASES["pose"][:2], "[40.0, 28.0, 0.9]"),
    "semantic": (CASES["semantic"][0], ["classes=red,green,blue"], "red 1.0"),
    "embed": (*CASES["embed"][:2], "["),
    "landmarks": (lambda folder: constant(folder / "net.onnx", [[[10, 20], [30, 40]]]), [], "1 30.0 40.0"),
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
    said = [client.get_model_version("net", str(number)).description.partition("\n")[0] for number in range(1, 5)]
    assert said[0].startswith("**It was the champion until version 2 took over: it scores better")
    assert said[1].startswith("**It is the champion: it scores better (top1 81.00 against 80.00)")
    assert said[2].startswith("**It is not the champion: it scores worse")
    assert said[3].startswith("**It is not the champion: It loses 9 points")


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
