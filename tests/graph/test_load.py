import onnx
import pytest

from octavo.config.spec import Quant, Spec
from octavo.core.errors import OctavoError
from octavo.graph import load, metadata
from octavo.graph.metadata import Metadata
from tests.graph.builders import assert_same, build, classifier, noise, save


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "HTML page"),
        (b"\x80\x02}q\x00.", "PyTorch checkpoint"),
        (b"\x1f\x8b\x08\x00", "archive"),
        (b"\x1c\x00\x00\x00TFL3", "TensorFlow Lite"),
        (b"\xff\xd8\xff\xe0", "an image"),
        (b"Not Found", "not an ONNX model"),
    ],
)
def test_an_impostor_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(OctavoError, match=cause):
        load.parse(tmp_path / "m.onnx")


def test_a_file_cut_at_any_byte_is_called_cut_off(tmp_path):
    whole = build("g (float[1] x) => (float[1] y) { y = Add(x, w) }", w=(1,)).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        with pytest.raises(OctavoError, match="cut off"):
            load.parse(tmp_path / "m.onnx")


@pytest.fixture
def split(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def point(path, **fields):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = fields.get(entry.key, entry.value)
    save(proto, path)


def test_external_data_is_read_in(split):
    whole = load.read(split)
    split.with_suffix(".data").unlink()
    assert_same(classifier(), whole, noise(1, 3, 8, 8))


def test_missing_or_short_external_data_is_named(split):
    split.with_suffix(".data").write_bytes(b"123")
    with pytest.raises(OctavoError, match=r"m\.data is cut off"):
        load.read(split)
    split.with_suffix(".data").unlink()
    with pytest.raises(OctavoError, match=r'"m\.data", which is missing'):
        load.read(split)


@pytest.mark.parametrize("location", ["../other.data", "{}/other.data", "..\\other.data", "link.data"])
def test_external_data_stays_in_the_models_folder(split, tmp_path, location):
    (tmp_path / "other.data").write_bytes(bytes(10_000))
    (split.parent / "link.data").symlink_to(tmp_path / "other.data")
    point(split, location=location.format(tmp_path))
    with pytest.raises(OctavoError, match="outside its own folder"):
        load.read(split)


def test_external_data_may_be_linked_as_in_the_hubs_cache(split, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(split.parent / name)
    assert_same(classifier(), load.read(tmp_path / "snapshot" / "m.onnx"), noise(1, 3, 8, 8))


def test_a_model_over_2_gb_is_refused_unread(split):
    with split.with_suffix(".data").open("r+b") as file:
        file.truncate(3 << 30)
    point(split, length=str(3 << 30))
    with pytest.raises(OctavoError, match=r"3\.0 GB, over the limit of 2 GB"):
        load.read(split)


def test_quantized_is_told_by_operators_in_any_body_or_by_the_recipe():
    branch = """g (bool c, float[1] x) => (uint8[1] y) {
        y = If<then_branch = a () => (uint8[1] q) { q = QuantizeLinear(x, s) },
               else_branch = b () => (uint8[1] r) { r = Cast<to=2>(x) }>(c) }"""
    assert load.is_quantized(build(branch, s=()))
    proto = classifier()
    metadata.stamp(proto, Metadata())
    assert not load.is_quantized(proto)
    metadata.stamp(proto, Metadata(recipe=Quant(mode="fp16")))
    assert load.is_quantized(proto)


def test_metadata_joins_the_sources_own_and_holds_no_folder():
    proto = classifier()
    onnx.helper.set_model_props(proto, {"author": "é"})
    spec = Spec(source="/home/m.onnx", task="detect", decode="/home/boxes.py:decode", classes=("a", "b"))
    metadata.stamp(proto, Metadata.of(spec, Quant(target="accelerator"), {"source": "00"}))
    found = metadata.read(proto)
    assert (found.decode, found.classes, found.hashes) == ("boxes.py:decode", ("a", "b"), {"source": "00"})
    assert metadata.properties(proto)["author"] == "é"
    assert (found.version, found.recipe.target) == (metadata.Metadata().version, "accelerator")
    assert b"/home" not in proto.SerializeToString()


@pytest.mark.parametrize(("text", "cause"), [('{"version": 99, "new": 1}', "format version 99"), ("[1", "damaged")])
def test_newer_or_damaged_metadata_is_refused(text, cause):
    proto = classifier()
    onnx.helper.set_model_props(proto, {"octavo": text})
    with pytest.raises(OctavoError, match=cause):
        metadata.read(proto)
