"""No command and no Python function replaces an input, the store, a project's file or a file of another kind."""

import sqlite3
from pathlib import Path

import onnx
import pytest
from PIL import Image

import octavo
from octavo.cli.model import machine
from octavo.cli.store import pull
from octavo.commands import destination
from tests.datasets.builders import flat
from tests.tasks.builders import colour_classifier

SPEC = "source: m.onnx\ntask: classify\nclasses: names.csv\ndecode: own.py:scores\n"
WRITERS = {
    "export": lambda out: octavo.export("spec.yaml", out),
    "quantize": lambda out: octavo.quantize("spec.yaml", "d", out),
    "report": lambda out: octavo.quantize("spec.yaml", "d", "new.onnx", report=out),
    "predictions": lambda out: octavo.evaluate("spec.yaml", "d", predictions=out),
    "jit": lambda out: octavo.bench("spec.yaml", save_jit=out),
    "pull": lambda out: octavo.pull("m", out),
    "pull command": lambda out: pull("m", Path(out)),
    "machine": lambda out: machine(Path(out)),
}
INPUTS = ("m.onnx", "link.onnx", "hard.onnx", "d/../m.onnx", "weights.onnx", "names.csv")
VALUABLES = (
    *("spec.yaml", "own.py", "d/0.png", "image-link.onnx", "d/labels.csv", "notes", "other.json"),
    *("mlflow.db", "mlflow.db-wal", "team.db", "mlartifacts/1/model.onnx", "store-link/1/model.onnx"),
    *("params.yaml", "dvc.lock", "metrics.json", "float.onnx", "models/built/m/export/model.onnx", ".dvc/config"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    model = onnx.load(colour_classifier(root / "float.onnx"))
    onnx.save(model, root / "m.onnx", save_as_external_data=True, location="weights.onnx", size_threshold=0)
    flat(root / "d", 3)
    for name, text in {
        "spec.yaml": SPEC,
        "names.csv": "red\ngreen\nblue\n",
        "own.py": "def scores(outputs):\n    return outputs[0]\n",
        "d/labels.csv": "image,label\n0.png,0\n1.png,1\n2.png,2\n",
        "dvc.yaml": "stages: {plan: {cmd: octavo stage plan}}",
        "params.yaml": "models: {m: {source: float.onnx, data: pictures}}\ndata: {pictures: d}\n",
        **dict.fromkeys(["notes", "other.json", "mlflow.db", "metrics.json", ".dvc/config"], "{}"),
        **dict.fromkeys(["mlartifacts/1/model.onnx", "models/built/m/export/model.onnx"], "a model"),
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    sqlite3.connect(root / "team.db").execute("create table runs (id)").connection.close()
    for link, to in {"link.onnx": "m.onnx", "image-link.onnx": "d/0.png", "store-link": "mlartifacts"}.items():
        (root / link).symlink_to(to)
    (root / "hard.onnx").hardlink_to(root / "m.onnx")
    return root


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_of_value_is_replaced(folder, monkeypatch, writer):
    monkeypatch.chdir(folder)
    before = contents(folder)
    for out in (*VALUABLES, *(() if writer.startswith("pull") else INPUTS)):
        with pytest.raises(octavo.OctavoError, match=r"^-[-\w]+: .*(Choose another|such as model.pkl)"):
            WRITERS[writer](out)
    assert contents(folder) == before


def test_a_projects_float_model_is_safe_from_any_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(octavo.OctavoError, match=r"used by .*params\.yaml"):
        octavo.pull("m", folder / "float.onnx")


def test_labels_beside_the_images_or_linked_into_them_are_safe(tmp_path):
    flat(tmp_path / "d", 1), (tmp_path / "far").mkdir()
    (tmp_path / "beside.csv").write_text("image,label\nd/0.png,0\n")
    (tmp_path / "far/linked.csv").write_text("0.png,0\n")
    (tmp_path / "d/labels.csv").symlink_to("../far/linked.csv")
    for table in ("beside.csv", "far/linked.csv", "d/labels.csv"):
        for data in (tmp_path / "d", (tmp_path / "d").as_uri()):
            with pytest.raises(octavo.OctavoError, match="also used"):
                destination.check_destination(tmp_path / table, destination.PREDICTIONS, [data])


def test_an_earlier_output_or_an_empty_file_is_replaced_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, _ = colour_classifier(tmp_path / "m.onnx"), flat(tmp_path / "d", 2)
    Path("empty").touch()
    for name in ("empty", "empty", "d/out.onnx", "d/out.onnx"):
        assert octavo.export(model, name).bytes == Path(name).stat().st_size
    for name in ("p.csv", "p.csv", "p.txt", "p.txt"):
        octavo.evaluate(model, "d", reference=model, predictions=name)
        assert "0.png" in Path(name).read_text()


def test_a_drawing_replaces_an_earlier_drawing_and_no_other_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, _ = colour_classifier(tmp_path / "m.onnx"), flat(tmp_path / "d", 1)
    Path("masks").mkdir()
    Image.new("L", (4, 4)).save("masks/0.png")
    mask = Path("masks/0.png").read_bytes()
    for _ in range(2):
        octavo.predict(model, "d", draw="masks")
    assert Path("masks/0.png").read_bytes() == mask
    assert sorted(path.name for path in Path("masks").iterdir()) == ["0-2.png", "0.png"]
    with pytest.raises(octavo.OctavoError, match="mlartifacts"):
        octavo.predict(model, "d", draw="mlartifacts/drawn")
