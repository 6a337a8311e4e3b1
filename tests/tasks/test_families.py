"""Each family of model is recognised and read from its file alone, or refused with the key that settles it."""

import logging
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import octavo
from octavo.core.errors import OctavoError
from octavo.graph import metadata
from octavo.models.resolve import resolve
from tests.graph.builders import build

HEIGHT, WIDTH, CELLS = 64, 96, 126
BOX = (24, 16, 72, 32)
SHARES, CENTRES = [0.25, 0.25, 0.75, 0.5], [0.5, 0.375, 0.5, 0.25]
TOP_FIRST = [0.25, 0.25, 0.5, 0.75]


@pytest.fixture(autouse=True)
def white_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (WIDTH, HEIGHT), "white").save("white.png")


def model(outputs, on_white=None, name="net.onnx", size=(HEIGHT, WIDTH), **properties):
    """Gives `outputs` in the trial run and for any image, except those of `on_white` for a white one."""
    nodes = [
        helper.make_node("ReduceMin", ["image"], ["darkest"], keepdims=0),
        helper.make_node("Greater", ["darkest", "half"], ["white"]),
    ]
    weights, ends = {"half": np.float32(0.5)}, []
    for key, values in outputs.items():
        kind = "i8" if getattr(values, "dtype", None) == np.int64 else "f4"
        weights[f"{key}/usual"] = usual = np.asarray(values, kind)
        weights[f"{key}/white"] = np.asarray((on_white or {}).get(key, values), kind)
        nodes.append(helper.make_node("Where", ["white", f"{key}/white", f"{key}/usual"], [key]))
        ends.append(helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(usual.dtype), usual.shape))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, *size])
    graph = helper.make_graph(nodes, "net", [image], ends, [numpy_helper.from_array(x, k) for k, x in weights.items()])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(proto, properties)
    onnx.save(proto, name)
    return name


def predict(path, *overrides):
    return octavo.predict(path, "white.png", overrides=overrides)[0]


def boxes(path, *overrides):
    return [(box.index, box.box) for box in predict(path, *overrides).boxes]


def padded(row, length=10):
    """A batch of one list, in which zeros follow the row."""
    rows = np.zeros((1, length, *np.shape(row)))
    rows[0, 0] = row
    return rows


def yolo_table(scores):
    rows = np.tile([48.0, 24, 48, 16, *[0] * len(scores)], (1, CELLS, 1))
    rows[0, 7, 4:] = scores
    return rows


FINISHED = {
    "torchvision": {"boxes": [BOX], "labels": np.array([3]), "scores": [0.9]},
    "torchvision unnamed": {"71": [BOX] * 2, "72": [0.9, 0.1], "73": np.array([3, 1])},
    "tensorflow": {
        "detection_anchor_indices": padded(7),
        "detection_boxes": padded(TOP_FIRST),
        "detection_classes": padded(3),
        "detection_multiclass_scores": padded([0, 0, 0, 0.9]),
        "detection_scores": padded(0.9),
        "num_detections": [1],
        "raw_detection_boxes": padded(TOP_FIRST, 50),
    },
    "tensorflow lite": {"a": [[TOP_FIRST] * 10], "b": [[3] * 10], "c": [[0.9] * 10], "d": [1]},
    "tensorflow 2 lite": {"a": padded(0.9), "b": padded(TOP_FIRST), "c": [1], "d": padded(3)},
    "rows in shares": {"bboxes": padded(SHARES), "labels": padded(3).astype("i8"), "scores": padded(0.9)},
    "rows with their scores": {"dets": padded([*BOX, 0.9]), "labels": padded(3).astype("i8")},
}


@pytest.mark.parametrize("family", FINISHED)
def test_finished_detections_are_read_in_their_publishers_form(family, caplog):
    path = model(FINISHED[family])
    assert resolve(path).spec.decode == family.split()[0] and boxes(path) == [(3, BOX)]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_tensorflow_is_read_though_the_trial_run_finds_nothing():
    found = {"a": padded(TOP_FIRST), "b": padded(3), "c": padded(0.9), "d": np.ones(1)}
    assert boxes(model({key: 0 * x for key, x in found.items()}, found)) == [(3, BOX)]


@pytest.mark.parametrize("row", [[3, 0.9, *BOX], [0, *BOX, 0.9, 3], [0, 3, 0.9, *SHARES]])
def test_the_columns_of_one_table_may_come_in_other_orders(row):
    assert boxes(model({"out": padded(row)}), "decode=rows") == [(3, BOX)]


@pytest.mark.parametrize("classes", [2, 80])
def test_end2end_rows_are_no_grid_though_there_are_as_many(classes):
    names = str({index: f"kind {index}" for index in range(classes)})
    rows = padded([*BOX, 0.9, 1], CELLS)[:, ::-1]
    assert boxes(model({"output0": rows}, task="detect", end2end="True", names=names)) == [(1, BOX)]


def test_detr_boxes_may_reach_beyond_the_input_and_come_beside_the_encoders():
    logits, places = np.full((1, 30, 4), -8.0), np.array([[CENTRES] * 30])
    logits[0, 0, 2], places[0, 1:3, 2] = 4, 1.2
    assert boxes(model({"enc_boxes": places / 2, "logits": logits, "pred_boxes": places})) == [(2, BOX)]
    with pytest.raises(OctavoError, match=r'any of "a" .* "c" .* could be the boxes.*reading\.outputs'):
        boxes(model({"a": places / 2, "b": logits, "c": places}), "decode=rtdetr")
    assert boxes("net.onnx", "decode=rtdetr", "reading.outputs=[c,b]") == [(2, BOX)]


def test_of_two_tables_the_main_one_is_read_and_the_other_is_named(caplog):
    path = model({"side": yolo_table([0.9, 0]).swapaxes(1, 2), "main": yolo_table([0, 0.9]).swapaxes(1, 2)})
    assert boxes(path) == [(1, BOX)] and "neither scores nor guards side" in caplog.text
    assert boxes(path, "reading.outputs=side") == [(0, BOX)]


def test_a_decoder_refuses_another_familys_table():
    with pytest.raises(OctavoError, match="which decode=yolov8 reads"):
        boxes(model({"out": yolo_table([0.9] * 80).swapaxes(1, 2)}), "decode=yolox")
    with pytest.raises(OctavoError, match="which decode=yolox reads"):
        boxes(model({"out": np.tile([0.5, -0.1, 1, 1, 0.9, 0.9], (1, CELLS, 1))}), "decode=yolov8")


def test_a_table_that_two_families_fit_is_settled_by_a_key():
    path = model({"out": yolo_table([0.9, 0, 0.8])})
    with pytest.raises(OctavoError, match="decode=yolox or -S decode=yolov8"):
        boxes(path, "task=detect")
    assert boxes(path, "classes=[a,b,c]") == boxes(path, "decode=yolov8") == [(0, BOX)]


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ([*SHARES, 0.9, 3], "reading.units=shares"),
        ([*BOX, 3, 0.9], "reading.columns"),
        ([48, 24, 8, 8, 0.9, 3], "reading.boxes"),
    ],
)
def test_a_real_image_that_contradicts_the_reading_stops_each_command(row, key, monkeypatch):
    path = model({"out": padded([0] * 6)}, {"out": padded(row)})
    with pytest.raises(OctavoError, match=key):
        predict(path)
    with pytest.raises(OctavoError, match=key):
        octavo.evaluate(path, ".", reference=path)
    for index in range(24):
        Image.new("RGB", (WIDTH, HEIGHT), (255, 255, 230 + index)).save(f"{index}.png")
    monkeypatch.setattr("octavo.commands.quantize.calibrate", lambda *_: pytest.fail("it began to calibrate"))
    with pytest.raises(OctavoError, match=key):
        octavo.quantize(path, ".", "int8.onnx", overrides=["quant.samples=8"])


def test_a_quantized_file_that_gives_nonsense_is_scored_as_ruined():
    reference = model({"out": padded([*BOX, 0.9, 3])}, name="float.onnx")
    ruined = onnx.load(model({"out": padded([0, 0, 1, 1, 2.5, 2.5])}))
    ruined.graph.node.insert(0, helper.make_node("QuantizeLinear", ["half", "half"], ["unused"]))
    onnx.save(ruined, "ruined.onnx")
    assert octavo.evaluate("ruined.onnx", ".", reference=reference).metrics["agreement"] == 0


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("count", [17, 21])
def test_each_heat_map_is_one_point(count, channels_last):
    maps = np.zeros((1, count, 16, 24))
    maps[0, np.arange(count), 5, np.arange(count)] = 1.1
    found = predict(model({"maps": maps.transpose(0, 2, 3, 1) if channels_last else maps}), "task=landmarks")
    assert found.points == tuple((4 * x + 2, 22) for x in range(count))


def test_simcc_is_read_along_both_axes_in_either_order():
    along = {"first": np.eye(2 * HEIGHT)[None, [40, 41]], "second": np.eye(2 * WIDTH)[None, [150, 10]]}
    assert predict(model(along), "task=landmarks").points == ((75, 20), (5, 20.5))
    named = {f"simcc_{axis}": np.eye(32)[None, [peak]] for axis, peak in zip("zyx", (1, 8, 16), strict=True)}
    assert predict(model(named), "task=landmarks").points == ((48, 16),)
    with pytest.raises(OctavoError, match="decode: points can't read"):
        predict(model(along), "task=landmarks", "decode=points")


def test_flat_coordinates_may_have_a_depth():
    assert predict(model({"out": [[30, 20, -1, 60, 40, 2] * 2]}), "task=landmarks").points == ((30, 20), (60, 40)) * 2


def test_probabilities_that_8_bits_left_short_of_one_get_no_second_softmax():
    path = model({"out": [[0.25] * 4]}, {"out": [[0.6, 0.2, 0, 0]]})
    assert predict(path).labels[0].score == pytest.approx(0.6)


def test_a_classifier_with_features_beside_its_scores_is_read_by_its_scores():
    path = model({"features": [[1, 2, 3, 4]], "scores": [[0.1, 0.7, 0.2]]})
    assert resolve(path, ["task=classify", "classes=a,b,c"]).spec.reading.outputs == ("scores",)


def test_the_graph_says_whether_scores_are_probabilities():
    for last, scores in (("Sigmoid(flat)", "probabilities"), ("MatMul(share, eye)", "logits")):
        text = f"""g (float[1,3,2,2] x) => (float[1,12] y) {{
            flat = Flatten(x)\n share = Softmax(flat)\n y = {last} }}"""
        onnx.save(build(text, eye=np.eye(12, dtype="f4")), "net.onnx")
        assert resolve("net.onnx").spec.reading.scores == scores


def test_coarse_logits_are_scaled_up_before_the_best_class_is_taken():
    logits = np.zeros((1, 3, 4, 6))
    logits[0, 0, :, :3], logits[0, 1, :, 3:], logits[0, 2] = 10, 10, 7
    regions = predict(model({"out": logits}), "task=semantic").regions
    assert {region.index: round(region.share * WIDTH) for region in regions} == {0: 45, 1: 45, 2: 6}


def test_ultralytics_class_maps_get_a_letterbox_and_a_background():
    path = model({"output0": np.ones((1, HEIGHT, WIDTH), "i8")}, task="semantic", names="{0: 'road'}")
    assert resolve(path).spec.preprocess.resize == "letterbox"
    assert [(region.label, region.share) for region in predict(path).regions] == [("road", 1)]


def test_the_reading_travels_with_the_file_until_the_decoder_changes(caplog):
    caplog.set_level(logging.INFO, "octavo")
    path = model({"out": padded([*TOP_FIRST, 0.9, 3])})
    octavo.export(path, "exported.onnx", overrides=["reading.boxes=Corners_YX"])
    stored = metadata.read(Path("exported.onnx")).reading
    assert (stored.outputs, stored.boxes, stored.units) == (("out",), "corners_yx", "shares")
    assert "reading.units=shares" in caplog.text and boxes("exported.onnx") == [(3, BOX)]
    assert resolve("exported.onnx", ["decode=rows"]).spec.reading.boxes == "corners"


def test_an_output_that_the_model_lacks_gets_the_near_name():
    with pytest.raises(OctavoError, match=r'reading\.outputs: no output "logit"; did you mean "logits"'):
        resolve(model({"logits": [[1, 2]]}), ["reading.outputs=logit"])


@pytest.mark.parametrize(
    ("first", "numbers", "divide"),
    [
        ("Mul(x, k)", 1 / 255, 1),
        ("Div(x, k)", 127.5, 1),
        ("Sub(x, k)", 117, 1),
        ("Sub(x, cast)", 117, 1),
        ("Mul(x, k)", 255, 255),
        ("Sub(x, k)", 0.5, 255),
    ],
)
def test_a_graph_that_scales_its_own_pixels_is_fed_them_as_they_are(first, numbers, divide, caplog):
    text = f"""g (float[1,8,8,3] x) => (float[1,3,8,8] y) {{
        cast = Cast<to=1>(k)\n s = {first}\n t = Transpose<perm=[0,3,1,2]>(s)\n y = Relu(t) }}"""
    onnx.save(build(text, k=np.float32(numbers)), "net.onnx")
    assert resolve("net.onnx", ["preprocess.channels=bgr"]).spec.preprocess.divide == divide
    assert "already normalises" not in caplog.text
    resolve("net.onnx", ["preprocess.divide=255"])
    assert ("already normalises" in caplog.text) == (divide == 1)


def test_sizes_of_minus_one_are_free():
    proto = build("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { r = Relu(x)\n y = Add(r, x) }")
    proto = onnx.shape_inference.infer_shapes(proto)
    for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
        for axis in (0, 2, 3):
            value.type.tensor_type.shape.dim[axis].dim_value = -1
    onnx.save(proto, "net.onnx")
    graph = onnx.load(resolve("net.onnx", ["preprocess.size=8"]).path).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [0, 3, 0, 0]


def test_a_model_of_one_bare_image_is_given_a_batch_of_one(caplog):
    text = "g (float[3,16,16] x) => (float[1,3] y) { m = ReduceMean<axes=[1,2]>(x)\n y = Reshape(m, row) }"
    onnx.save(build(text, row=[1, 3]), "net.onnx")
    Image.new("RGB", (16, 16), "blue").save("blue.png")
    assert octavo.predict("net.onnx", "blue.png")[0].labels[0].index == 2 and "batch of one" in caplog.text
