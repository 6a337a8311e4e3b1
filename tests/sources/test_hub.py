"""The hub's real client, against a stand-in for the hub on loopback."""

import hashlib
import json

import onnx
import pytest
from huggingface_hub import constants

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.models.complete import inherit
from octavo.models.resolve import resolve
from octavo.sources import hub_config, probe
from octavo.sources.hub import Repository
from tests.graph.builders import assert_same, classifier, noise

COMMIT = "a" * 40
CLASSIFIES = {"architectures": ["ViTForImageClassification"], "id2label": {str(i): f"c{i}" for i in range(5)}}


@pytest.fixture
def publish(host, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", host.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", host.url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    host.headers = lambda body: (
        {"X-Repo-Commit": COMMIT}
        | ({"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": hashlib.sha256(body).hexdigest()})
    )

    def put(files):
        listing = {"id": "o/r", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        for path in ("", "/revision/main", f"/revision/{COMMIT}"):
            host.files[f"/api/models/o/r{path}"] = json.dumps(listing).encode()
        for name, body in files.items():
            for revision in ("main", COMMIT):
                host.files[f"/o/r/resolve/{revision}/{name}"] = (
                    body if isinstance(body, bytes) else json.dumps(body).encode()
                )

    return put


def test_an_onnx_file_comes_with_its_external_data_and_the_repositorys_settings(publish, tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    files = {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("model.onnx", "w.bin")}
    settings = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    publish(files | {"onnx/small.onnx": b"", "config.json": CLASSIFIES, "preprocessor_config.json": settings})
    for source in ("hf://o/r", "hf://o/r/onnx/model.onnx"):
        resolved = resolve(source)
        assert (resolved.spec.classes[4], resolved.spec.preprocess.std) == ("c4", (0.25,) * 3)
        assert_same(classifier(), resolved.path, noise(1, 3, 8, 8))


def test_a_cached_file_serves_when_the_hub_is_out_of_reach(publish, host, monkeypatch):
    publish({"m.onnx": classifier().SerializeToString()})
    first = resolve("hf://o/r/m.onnx")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve("hf://o/r/m.onnx").path == first.path
    assert list(probe.unreachable(["hf://o/r/m.onnx", "hf://o/other"])) == ["hf://o/other"]
    with pytest.raises(OctavoError, match="HF_HUB_OFFLINE is set"):
        resolve("hf://o/other")


def test_pickled_weights_are_not_even_downloaded(publish, host):
    publish({"config.json": {"architecture": "resnet18"}, "pytorch_model.bin": b"\x80\x02."})
    with pytest.raises(OctavoError, match="unpickles nothing"):
        resolve("hf://o/r")
    assert not [request for request in host.requests if request.path.endswith(".bin")]


def test_a_repositorys_own_code_is_not_even_downloaded(publish, host):
    pytest.importorskip("transformers")
    config = {"architectures": ["Mine"], "auto_map": {"AutoModel": "mine.Mine"}}
    publish(
        {"config.json": config, "preprocessor_config.json": {"size": 8}, "model.safetensors": b"x", "mine.py": b"1"}
    )
    with pytest.raises(OctavoError, match="runs no code from a repository"):
        resolve("hf://o/r")
    assert not [request for request in host.requests if request.path.endswith(".py")]


def test_what_is_missing_or_refused_is_named(publish, host):
    publish({"a.onnx": b"1", "b.onnx": b"2"})
    with pytest.raises(OctavoError, match=r'has no file "c\.onnx"'):
        resolve("hf://o/r/c.onnx")
    with pytest.raises(OctavoError, match=r"2 ONNX files\. Name one"):
        resolve("hf://o/r")
    with pytest.raises(OctavoError, match="expected hf://owner/repo"):
        resolve("hf://resnet")
    host.headers = lambda _: {"X-Error-Code": "RepoNotFound"}
    with pytest.raises(OctavoError, match="does not exist, or is private"):
        resolve("hf://o/other")
    host.headers, host.faults = lambda _: {}, [403] * 9
    with pytest.raises(OctavoError, match="the hub answered 403"):
        resolve("hf://o/third")


def test_the_newer_settings_file_wins_and_an_unnamed_processor_follows_from_the_model(publish):
    newer = {"image_processor": {"size": 224}}
    config = CLASSIFIES | {"model_type": "resnet"}
    publish({"config.json": config, "preprocessor_config.json": {"size": 8}, "processor_config.json": newer})
    found = hub_config.defaults(Repository("o/r"), exported=True).preprocess
    assert (found.size, found.resize, found.interpolation, found.mean) == ((224, 224), "center_crop", "bicubic", 0.5)


@pytest.mark.parametrize(("stated", "offset"), [("do_reduce_labels", -1), ("reduce_labels", -1), ("do_resize", None)])
def test_a_processor_that_reduces_labels_counts_masks_from_1(publish, stated, offset):
    publish({"config.json": CLASSIFIES, "preprocessor_config.json": {"size": 8, stated: True}})
    defaults = hub_config.defaults(Repository("o/r"), exported=False)
    assert inherit(Spec(source="hf://o/r"), None, defaults, {}).labels.offset == offset
    assert inherit(Spec(source="hf://o/r", labels={"offset": 0}), None, defaults, {}).labels.offset == 0


def test_a_detector_has_its_class_names_and_a_warning_of_what_cannot_be_followed(publish, caplog):
    config = CLASSIFIES | {"architectures": ["DetrForObjectDetection"]}
    publish({"config.json": config, "preprocessor_config.json": {"image_processor_type": "DetrImageProcessor"}})
    found = hub_config.defaults(Repository("o/r"), exported=True)
    assert (found.classes[4], found.preprocess.size, found.preprocess.resize) == ("c4", (800, 800), "stretch")
    assert "hf://o/r: Its processor scales each image's shorter side to 800" in caplog.text


@pytest.mark.parametrize("settings", [{"size": "big"}, {"size": {"height": 8}}, {"size": 8, "image_std": "x"}])
def test_malformed_settings_are_named(publish, settings):
    publish({"config.json": CLASSIFIES, "preprocessor_config.json": settings})
    with pytest.raises(OctavoError, match="hf://o/r: its preprocessing settings are malformed"):
        hub_config.defaults(Repository("o/r"), exported=True)
