import pytest
from typer.testing import CliRunner

from octavo.cli.app import app
from octavo.core.errors import OctavoError
from octavo.tracking.registry.pull import pull
from tests.tracking.builders import digest, put


def test_each_form_of_reference_gives_the_very_bytes_that_were_measured(root, client):
    put(root, 0)
    put(root, 1, top1=70)
    client.set_registered_model_alias("net", "edge", "2")
    seeds = {"net": 0, "net@champion": 0, "models:/net@champion": 0, "net/1": 0, "net/v2": 1, "models:/net/2": 1}
    for reference, seed in (seeds | {"net@edge": 1, "net/latest": 1}).items():
        pull(reference, "new folder/out.onnx")
        assert (root / "new folder/out.onnx").read_bytes() == (root / f"files/model-{seed}.onnx").read_bytes()
    assert [path.name for path in (root / "new folder").iterdir()] == ["out.onnx"]


def test_it_names_the_target_and_a_newer_version_from_other_float_weights(root, caplog):
    put(root, 0, quant={"target": "x86-vnni"})
    put(root, 1, top1=70, quant={"target": "x86-vnni"})
    assert (pull("net", "out.onnx").retrained, "newer" in caplog.text) == (None, False)
    put(root, 2, status="fail", float_model="retrained")
    assert pull("net", "out.onnx").retrained == 3
    assert "net/3 is newer, and comes from other float weights" in caplog.text
    assert pull("net/3", "out.onnx").retrained is None
    said = CliRunner().invoke(app, ["pull", "net", "-o", "out.onnx"], catch_exceptions=False).stdout
    assert f"made for the target x86-vnni, from the float weights {digest('float')[:8]}" in said


def test_without_a_champion_it_says_why_and_lists_the_versions(root):
    put(root, 0, status="fail")
    put(root, 1, stand_in=True)
    with pytest.raises(OctavoError) as caught:
        pull("net", "out.onnx")
    lines = str(caught.value).splitlines()
    assert "no champion" in lines[0]
    assert lines[1] == "  net/2  per-channel (not verified) The data host was out of reach."
    assert lines[2] == "  net/1  per-channel (fail) It loses 9 points of top-1, and the limit is 1."


def test_a_wrong_reference_is_named(root):
    put(root)
    for reference, message in {
        "nett": 'did you mean "net"',
        "net@champoin": 'did you mean "champion"',
        "net/0": "no version 0",
        "net/first": "expected NAME, NAME@alias or NAME/version",
    }.items():
        with pytest.raises(OctavoError, match=message):
            pull(reference, "out.onnx")
    with pytest.raises(OctavoError, match="is a folder"):
        pull("net", root)
    assert not (root / "out.onnx").exists()


def test_a_changed_file_is_refused_and_the_earlier_output_kept(root):
    put(root)
    (stored,) = root.glob("mlartifacts/**/model.onnx")
    stored.write_bytes(stored.read_bytes()[::-1])
    (root / "out.onnx").write_text("mine")
    with pytest.raises(OctavoError, match=r"expected sha256 \w{64}, received \w{64}"):
        pull("net", "out.onnx")
    assert (root / "out.onnx").read_text() == "mine"


def test_the_stored_models_loader_is_never_run(root):
    put(root)
    (description,) = root.glob("mlartifacts/**/MLmodel")
    description.write_text(description.read_text().replace("mlflow.onnx", "planted"))
    (root / "planted.py").write_text("open('ran', 'w')")
    assert pull("net", "out.onnx").version == 1
    assert not (root / "ran").exists()


def test_a_version_from_another_tool_is_refused(root, client):
    client.create_registered_model("other")
    client.create_model_version("other", str(root))
    with pytest.raises(OctavoError, match="not registered by Octavo"):
        pull("other/1", "out.onnx")


def test_no_store_is_made_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OctavoError, match=r"no MLflow store.*dvc repro"):
        pull("net", "out.onnx")
    assert not list(tmp_path.iterdir())
