import logging
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from octavo.commands.inspect import inspect
from octavo.core.errors import OctavoError
from octavo.graph import load, metadata
from octavo.graph.metadata import Metadata
from octavo.jobs.export import export
from octavo.models.resolve import resolve
from tests.graph.builders import assert_same, build, classifier, noise, operators, run, save
from tests.sources.server import serving
from tests.tracking.builders import put

ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))
TWO_INPUTS = "g (float[N,3,8,8] x, float[N,2] size) => (float[N,3,8,8] y, float[N,2] z) { y = Relu(x)\n z = Neg(size) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def resolved(proto, *overrides, **options):
    return resolve(save(proto, Path("m.onnx")), overrides, **options)


def test_a_bare_file_is_used_as_it_is_and_the_assumptions_are_printed(caplog):
    caplog.set_level(logging.INFO, "octavo")
    found = resolved(classifier("N,1,8,6"), "preprocess.mean=0.5")
    assert (found.path.resolve(), found.name) == (Path("m.onnx").resolve(), "m")
    assert (found.spec.task, found.spec.preprocess.size, found.spec.preprocess.channels) == ("classify", (8, 6), "gray")
    assert "task=classify, preprocess.resize=center_crop" in caplog.text


def test_channels_last_is_read_from_the_shape():
    found = resolved(build("g (float[N,6,8,3] x) => (float[N,6,8,3] y) { y = Relu(x) }"))
    assert (found.spec.task, found.spec.preprocess.size, found.spec.preprocess.resize) == ("image", (6, 8), "stretch")


@pytest.mark.parametrize(("rows", "decode"), [([63, 7], "yolov5"), ([21, 7], "yolox"), ([6, 21], "yolov8")])
def test_a_yolo_is_known_by_its_rows_and_names_its_classes(rows, decode):
    text = "g (float[1,3,32,32] x) => (float[1,?,?] y) { m = ReduceMean<keepdims=0>(x)\n y = Add(m, w) }"
    proto = build(text, w=(1, *rows))
    onnx.helper.set_model_props(proto, {"names": "{0: 'cat', 1: 'dog'}"})
    spec = resolved(proto).spec
    assert (spec.task, spec.decode, spec.preprocess.resize, spec.classes) == (
        "detect",
        decode,
        "letterbox",
        ("cat", "dog"),
    )


@pytest.mark.parametrize(
    ("shape", "override", "cause"),
    [
        ("N,3,H,W", "task=classify", "free height or width"),
        ("N,3,8,8", "preprocess.size=[9,9]", r"takes height and width \[8, 8\], received \[9, 9\]"),
        ("N,3,8,8", "preprocess.channels=gray", "the model takes 3"),
        ("N,1,8,8", "preprocess.mean=[1,2,3]", "one a channel"),
        ("N,3,8,8", "outputs=[rr]", 'no tensor "rr"; did you mean "r"'),
        ("N,3,8,8", "outputs=[relu]", 'a node, whose output is "r"'),
        ("N,3,8,8", "shapes.xx=[1,3,8,8]", 'no input "xx"'),
        ("N,3,8,8", "shapes.x=[3,8,8]", "expected 4 sizes"),
        ("N,3,8,8", "shapes.x=[1,1,8,8]", "cannot run the model"),
        ("N,3,8,8", "shapes.x=[1,3,99999,99999]", "over the limit"),
        ("N,3,8,8", "opset=11", "expected 13"),
        ("N,3,8,8", "opset=99", "received 99"),
        ("N,3,8,8", "weights=w.pth", "only a PyTorch source"),
    ],
)
def test_a_spec_that_does_not_fit_the_model_is_refused(shape, override, cause):
    with pytest.raises(OctavoError, match=cause):
        resolved(classifier(shape), override)


def test_free_sides_stay_free_unless_shapes_fixes_them():
    free = export(resolved(classifier("N,3,H,W"), "preprocess.size=[8,8]"), Path("free.onnx"))
    assert_same(classifier("N,3,H,W"), free.path, noise(3, 3, 5, 7))
    fixed = export(resolved(classifier("N,3,H,W"), "shapes.x=[2,3,6,4]"), Path("fixed.onnx"))
    graph = load.load(fixed.path).graph
    assert (list(graph.inputs[0].shape), list(graph.outputs[0].shape)) == ([2, 3, 6, 4], [2, 5])
    assert fixed.metadata.preprocess.size == (6, 4)


@pytest.mark.parametrize("target", [[1, -1], [1, 192]])
def test_a_reshape_that_freezes_a_free_batch_is_mended(target):
    proto = build("g (float[N,3,8,8] x) => (float[1,192] y) { y = Reshape(x, target) }", target=target)
    x = noise(3, 3, 8, 8)
    np.testing.assert_array_equal(run(resolved(proto).path, x)[0], x.reshape(3, 192))


def test_a_batch_freed_by_editing_the_input_alone_stays_free():
    text = """g (float[1,3,8,8] x) => (float[1,3,8,8] y) {
        r = Relu(x)
        shape = Shape(r)
        flat = Flatten(r)
        y = Reshape(flat, shape) }"""
    proto = onnx.shape_inference.infer_shapes(build(text))
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    x = noise(3, 3, 8, 8)
    np.testing.assert_array_equal(run(export(resolved(proto), Path("out.onnx")).path, x)[0], np.maximum(x, 0))


def test_shapes_on_which_the_model_fails_are_not_exported():
    with pytest.raises(OctavoError, match="cannot run the model"):
        export(resolved(classifier(), "shapes.x=[1,1,8,8]", images=False), Path("out.onnx"))


def test_a_batch_that_cannot_be_freed_is_declared_fixed():
    proto = build("g (float[N,3,8,8] x) => (float[3,64] y) { y = Reshape(x, target) }", target=[3, 64])
    assert load.load(resolved(proto).path).graph.inputs[0].shape[0] == 1


def test_versions_too_new_for_the_runtime_are_brought_down():
    found = resolved(classifier(opset=onnx.defs.onnx_opset_version() + 1, ir_version=onnx.IR_VERSION + 1))
    assert_same(classifier(), found.path, noise(1, 3, 8, 8))


def test_several_inputs_can_be_exported_or_cut_but_not_fed_images():
    with pytest.raises(OctavoError, match=r'2 inputs: "x".*"size"'):
        resolved(build(TWO_INPUTS))
    out = export(resolved(build(TWO_INPUTS), images=False), Path("out.onnx")).path
    assert_same(build(TWO_INPUTS), out, noise(1, 3, 8, 8), noise(1, 2))
    assert [value.name for value in load.load(resolved(build(TWO_INPUTS), "outputs=[y]").path).graph.inputs] == ["x"]


def test_the_cut_comes_before_the_conversion_that_the_tail_would_block():
    text = """g (float[1,3,8,8] x) => (float[1,3,8,8] z) {
        h = Relu(x)
        y = LayerNormalization(h, w)
        z = vendor.NMS(y) }"""
    proto = build(text, 17, w=(8,))
    assert [node.op for node in inspect(resolved(proto, images=False)).nodes] == ["Relu", "LayerNormalization", "NMS"]
    out = onnx.load(export(resolved(proto, "outputs=[h]", "opset=13"), Path("out.onnx")).path)
    assert (operators(out), [(entry.domain, entry.version) for entry in out.opset_import]) == (["Relu"], [("", 13)])
    with pytest.raises(OctavoError, match="LayerNormalization"):
        resolved(proto, "outputs=[y]", "opset=13")


def test_the_shipped_yolov7_spec_takes_anchors_from_a_tail_as_its_exporter_writes_it():
    proto = build("g (float[1,3,640,640] images) => (float[1,3,80,80,2] wh0) { }", 12)
    for head, stride in enumerate((8, 16, 32)):
        side, name = 640 // stride, f'"/model/model.105/m.{head}/Conv_output_0"'
        text = f"""g () => () {{
            {name} = Conv<strides=[{stride},{stride}]>(images, w{head})
            r{head} = Reshape({name}, shape{head})
            t{head} = Transpose<perm=[0,1,3,4,2]>(r{head})
            s{head} = Sigmoid(t{head})
            xy{head}, size{head}, rest{head} = Split<axis=4, split=[2,2,2]>(s{head})
            centre{head} = Mul(xy{head}, stride{head})
            squared{head} = Mul(size{head}, size{head})
            wh{head} = Mul(squared{head}, anchors{head}) }}"""
        constants = {"w": (18, 3, 1, 1), "shape": [1, 3, 6, side, side], "stride": np.float32(2 * stride)}
        constants["anchors"] = 4 * np.float32(ANCHORS[head]).reshape(1, 3, 1, 1, 2)
        part = build(text, 12, **{f"{key}{head}": value for key, value in constants.items()})
        proto.graph.node.extend(part.graph.node)
        proto.graph.initializer.extend(part.graph.initializer)
    spec = Path(__file__).parents[2] / "specs" / "yolov7.yaml"
    found = resolve(spec, [f"source={save(proto, Path('v7.onnx'))}"])
    assert found.spec.anchors == ANCHORS
    assert (operators(onnx.load(found.path)), onnx.load(found.path).opset_import[0].version) == (["Conv"] * 3, 13)


def test_a_real_yolo_cut_at_its_heads_keeps_its_anchors_and_names(shared):
    heads = ",".join(f"/model.24/m.{head}/Conv_output_0" for head in range(3))
    found = resolve(shared / "specs" / "yolov5n.yaml", [f"outputs=[{heads}]", "opset=13"])
    assert (found.spec.anchors, found.spec.classes[0], len(found.spec.classes)) == (ANCHORS, "person", 80)


def test_paths_start_at_the_spec_and_those_typed_with_s_at_the_current_folder():
    save(classifier(), Path("specs é/m.onnx"))
    Path("specs é/names.txt").write_text("a\nb\nc\nd\ne\n")
    Path("names.txt").write_text("v\nw\nx\ny\nz\n")
    Path("specs é/my.YML").write_text("source: m.onnx\nclasses: names.txt\n")
    assert resolve("specs é/my.YML").spec.classes == tuple("abcde")
    assert resolve("specs é/my.YML", ["+classes=names.txt"]).spec.classes == tuple("vwxyz")


def test_an_exported_file_needs_no_spec():
    first = resolved(classifier(), "preprocess.std=[1,2,3]", "preprocess.resize=stretch", "classes=[a,b,c,d,e]")
    again = resolve(export(first, Path("out.onnx")).path)
    assert (again.spec.preprocess, again.spec.classes, again.assumed) == (first.spec.preprocess, tuple("abcde"), ())


def test_a_decoder_in_metadata_runs_only_if_the_user_names_it():
    Path("boxes.py").write_text("open('ran', 'w')")
    metadata.stamp(proto := classifier(), Metadata(task="detect", decode="boxes.py:decode"))
    with pytest.raises(OctavoError, match=r"add -S decode=boxes\.py:decode"):
        resolved(proto)
    assert resolved(proto, images=False).spec.decode is None
    assert resolved(proto, "decode=boxes.py:decode").spec.decode == "boxes.py:decode"
    assert not Path("ran").exists()


def test_a_url_leaves_no_credential_or_host_in_the_spec_or_the_file():
    with serving() as host:
        host.files["/m.onnx"] = classifier().SerializeToString()[:99]
        url = f"{host.url}/m.onnx?key=hunter2".replace("//", "//me:hunter2@")
        with pytest.raises(OctavoError, match="cut off"):
            resolve(url)
        host.files["/m.onnx"] = classifier().SerializeToString()
        found = resolve(url)
    assert "hunter2" not in repr(found)
    assert export(found, Path("a.onnx")).sha256 == export(resolved(classifier()), Path("b.onnx")).sha256


def test_a_registered_model_is_pulled_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    put(tmp_path, uri=uri)
    found = resolve("models:/net@champion", images=False)
    assert (found.name, found.path.read_bytes()) == ("net", (tmp_path / "files/model-0.onnx").read_bytes())


def test_a_model_in_an_archive_is_found():
    with tarfile.open("zoo.tar.gz", "w:gz") as archive:
        archive.add(save(classifier(), Path("zoo/net.onnx")))
    assert resolve("zoo.tar.gz").path.read_bytes() == classifier().SerializeToString()


def test_the_cache_follows_the_files_content_its_external_data_and_the_spec():
    def exported(*overrides):
        return export(resolve("m.onnx", overrides), Path("out.onnx")).sha256

    onnx.save(classifier(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    hashes = [exported(), exported("opset=14"), exported("preprocess.mean=1")]
    assert exported() == hashes[0]
    source = resolve("m.onnx").sha256
    Path("m.data").write_bytes(bytes(8) + Path("m.data").read_bytes()[8:])
    assert len({*hashes, exported()}) == 4 and resolve("m.onnx").sha256 != source


def test_a_quantized_catalog_model_is_inspected_and_not_exported(shared, monkeypatch):
    monkeypatch.setenv("OCTAVO_MIRROR", str(shared / "models"))
    found = resolve("mobilenetv2-int8")
    assert (found.spec.preprocess.mean, found.assumed) == ((0.485, 0.456, 0.406), ())
    described = inspect(found)
    assert (described.quantized, described.profile.integer_share) == (True, 1)
    with pytest.raises(OctavoError, match="already quantized"):
        export(found, Path("out.onnx"))
    assert not Path("out.onnx").exists()


def test_inspection_counts_the_work_and_lists_what_to_cut_at():
    out = export(resolved(classifier(), "classes=[a,b,c,d,e]"), Path("out.onnx"))
    described = inspect(resolve(out.path, images=False))
    assert described.flops == 2 * (8 * 8 * 4 * 27 + 4 * 5)
    words = [line.split() for line in described.text().splitlines()]
    assert ["input", "x", "float32[N,3,8,8]"] in words
    assert ["r", "float32[N,4,8,8]", "Relu", "relu"] in words
    assert ["made", "from", "source", out.metadata.hashes["source"]] in words


@pytest.mark.parametrize(("name", "side"), [("squeezenet_fp16", 224), ("lm_model0_opt", 224), ("mnist", 28)])
def test_old_half_precision_and_fused_files_export_as_plain_float32(shared, name, side):
    source = shared / "models" / f"{name}.onnx"
    out = onnx.load(export(resolve(source), Path("out.onnx")).path)
    assert [(entry.domain, entry.version) for entry in out.opset_import] == [("", 13)]
    x = noise(1, 1 if name == "mnist" else 3, side, side)
    expected = run(source, x.astype(np.float16) if "fp16" in name else x)[0]
    np.testing.assert_allclose(run(out, x)[0], expected, atol=2e-3)


def test_only_a_pytorch_source_needs_pytorch():
    save(classifier(), Path("m.onnx"))
    script = """
import sys
from pathlib import Path
sys.modules["torch"] = None
from octavo.commands import inspect
from octavo.models import resolve
from octavo.jobs import export, train
export.export(resolve.resolve("m.onnx"), Path("out.onnx"))
resolve.resolve("torchvision:resnet18")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert Path("out.onnx").exists()
    assert '"torch" is not installed. Install Octavo with its "torch" extra' in done.stderr
