import pytest
from PIL import Image

from octavo.config.reading import parse_yaml, read_yaml
from octavo.core.errors import OctavoError
from octavo.models.schema import read_params
from octavo.project import template
from octavo.project.add import add
from octavo.project.editing import with_entry
from tests.tracking.builders import model_file


def images(folder):
    folder.mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(folder / "a.png")
    return folder


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "project"
    model_file(root / "models")
    images(root / "images")
    (root / "params.yaml").write_text(template.params())
    monkeypatch.chdir(root)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    return root


@pytest.mark.parametrize(
    "text",
    [
        "",
        "version: 1 # no models yet",
        "models: {}\n",
        "models: {} # none yet\n# last\n",
        "models:\n",
        "models: # none yet\nversion: 1\n",
        "models: null # none yet\nversion: 1\n",
        "models:\n# all gone\n\nversion: 1\n",
        "models: {a: {source: x}} # flow\n",
        "models:\n    a:  # four spaces\n        source: 'x' # é\n\n# about data\ndata: {}\n",
        "models:\n  a:\n    outputs:\n    - x\n    - y\n  # b: gone\n",
        "models:\n  a:\n    weights:\nversion: 1\n",
        "models:\n  a:\n    weights: # none\n# about data\ndata: {}\n",
        "models:\n  a:\n    source: |\n      x\nversion: 1\n",
        "---\nmodels:\n  a: &a\n    source: x\n  b: *a\nversion: 1\n...\n",
        "models:\n  a: {source: x,\n      task: detect}",
    ],
)
def test_an_entry_is_added_to_a_file_as_people_type_it_and_every_comment_stays(text):
    entry = {"source": "a: é #1", "preprocess": {"size": [4, 4]}, "data": "1e5"}
    before = parse_yaml(text, "before") or {}
    edited = with_entry(text, "models", "new", entry)
    assert parse_yaml(edited, "after") == before | {"models": (before.get("models") or {}) | {"new": entry}}
    for line in text.splitlines():
        assert line.partition("#")[2] in edited
    assert "# about data" not in text or "# about data\ndata" in edited


def test_only_lines_are_added_and_windows_line_ends_stay(root):
    add(root, "first", "models/model-0.onnx", "images")
    before = (root / "params.yaml").read_bytes().replace(b"\n", b"\r\n")
    (root / "params.yaml").write_bytes(before)
    add(root, "second", "hf://timm/resnet18.a1_in1k", "images", settings=["quant.samples=64", "preprocess.size=[4,4]"])
    added = "  second:\n    source: hf://timm/resnet18.a1_in1k\n    preprocess:\n      size: [4, 4]\n    quant:\n"
    added += "      samples: 64\n    data: images\n"
    assert (root / "params.yaml").read_bytes() == before + added.replace("\n", "\r\n").encode()


def test_paths_are_rebased_from_the_spec_and_the_current_folder(root, tmp_path, monkeypatch):
    outside = tmp_path / "outside"
    model_file(outside)
    (outside / "names.txt").write_text("a\nb\nc\n")
    (outside / "net.py").touch()
    (outside / "spec.yaml").write_text("version: 1\nsource: model-0.onnx\nclasses: names.txt\ntask: classify\n")
    (outside / "torch.yaml").write_text("source: net:build\nweights: ../project/models/w.pth\n")
    monkeypatch.chdir(root / "models")
    add(root, "a", "../../outside/spec.yaml", "../images")
    add(root, "b", "../../outside/torch.yaml", "../images", str(images(outside / "test")))
    written = read_yaml(root / "params.yaml")
    assert written["models"] == {
        "a": {
            "source": f"{outside}/model-0.onnx",
            "task": "classify",
            "classes": f"{outside}/names.txt",
            "data": "images",
        },
        "b": {"source": f"{outside}/net.py:build", "weights": "models/w.pth", "data": "b"},
    }
    assert written["data"] == {"b": {"source": f"{outside}/test", "calibration": "images"}}
    add(root, "c", "model-0.onnx", "b")
    assert read_params(root / "params.yaml").data_of("c").calibration == "images"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("first", "models/model-0.onnx", "images"), 'has a model "first" already'),
        (("First", "models/model-0.onnx", "images"), "share a folder"),
        (("a.b", "models/model-0.onnx", "images"), 'Try "a_b"'),
        (("x", "models/gone.onnx", "images"), "gone.onnx"),
        (("x", "models/model-0.onnx", "imagse"), 'did you mean "images"'),
        (("x", "models/model-0.onnx", None), "--data PATH"),
        (("x", "models/model-0.onnx", "images", None, ["quant.per_chanel=true"]), 'did you mean "per_channel"'),
    ],
)
def test_a_faulty_entry_is_refused_and_the_file_left_alone(root, arguments, message):
    add(root, "first", "models/model-0.onnx", "images")
    before = (root / "params.yaml").read_bytes()
    with pytest.raises(OctavoError, match=message):
        add(root, *arguments)
    assert (root / "params.yaml").read_bytes() == before


def test_a_refusal_does_not_echo_a_password(root):
    with pytest.raises(OctavoError, match=r"^http://127.0.0.1:9/net.onnx: quant.typo"):
        add(root, "net", "http://me:hunter2@127.0.0.1:9/net.onnx", "images", settings=["quant.typo=1"])


@pytest.mark.parametrize("place", ["model", "data", "eval_data", "weights"])
def test_a_url_with_a_secret_is_refused_and_one_with_variables_is_written(root, place):
    def add_with(url):
        given = {"model": "http://127.0.0.1:9/net.onnx", "data": "images", "eval_data": None, "weights": ""}
        *arguments, weights = (given | {place: url}).values()
        add(root, "net", *arguments, settings=[f"weights={weights}"])

    with pytest.raises(OctavoError, match=r"\$URL_TOKEN.*\.netrc"):
        add_with("http://u:SECRET@127.0.0.1:9/file?token=SECRET")
    assert (root / "params.yaml").read_text() == template.params()
    add_with(url := "http://u:$PASSWORD@127.0.0.1:9/file?token=$TOKEN")
    assert url in (root / "params.yaml").read_text()
