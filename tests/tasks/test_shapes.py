"""Masks, poses, class maps and embeddings, from models whose answers are known, through the whole of `quantize`."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import octavo
from octavo.core.errors import OctavoError
from octavo.models.resolve import resolve
from tests.datasets.builders import class_folders, flat, save, tinted
from tests.tasks.builders import colour_classifier, write_model

SIDE, CELLS, IMAGES = 64, 84, 12
BOX = (16, 16, 48, 32)  # left, top, right and bottom of the one object, which is of class 1
LENIENT = ["gate.min_speedup=0", "gate.max_size=9", "quant.samples=4"]
POINTS = [20, 20, 0.9, 40, 28, 0.9]


def fixed(path, metadata, **outputs):
    """Gives these outputs for any image, with Ultralytics' metadata."""
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["peak"], keepdims=0),
        helper.make_node("Sub", ["peak"] * 2, ["zero"]),
    ]
    nodes += [helper.make_node("Add", [f"{name}_value", "zero"], [name]) for name in outputs]
    weights = {f"{name}_value": np.asarray(value, "f4") for name, value in outputs.items()}
    model = onnx.load(
        write_model(path, nodes, [1, 3, SIDE, SIDE], {k: np.shape(v) for k, v in outputs.items()}, weights)
    )
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def table(*extras):
    rows = np.zeros((1, 6 + len(extras), CELLS))
    rows[0, :, :] = np.array([32, 24, 32, 16, 0, 0, *extras])[:, None]
    rows[0, 5, 7] = 0.9
    return rows


def stated(task, **more):
    return {"task": task, "names": "{0: 'ant', 1: 'bee'}", **more}


def segmenter(folder):
    """Its mask is the left half of the box."""
    prototypes = np.zeros((1, 32, 16, 16))
    prototypes[0, 0] = np.where(np.arange(16) < 8, 5, -5)
    return fixed(folder / "seg.onnx", stated("segment"), rows=table(1, *[0] * 31), prototypes=prototypes)


def poser(folder):
    return fixed(folder / "pose.onnx", stated("pose", kpt_shape="[2, 3]"), rows=table(*POINTS))


def mapper(folder):
    """Says for each pixel which colour is strongest."""
    nodes = [helper.make_node("Conv", ["image", "w"], ["logits"])]
    weights = {"w": 9 * np.eye(3, dtype="f4")[:, :, None, None]}
    return write_model(folder / "map.onnx", nodes, [1, 3, SIDE, SIDE], {"logits": [1, 3, SIDE, SIDE]}, weights)


def yolo_labels(folder, line, yaml=""):
    for index in range(IMAGES):
        save(tinted(index % 3, index, (SIDE, SIDE)), folder / "images" / f"{index}.png")
        (folder / "labels").mkdir(exist_ok=True)
        (folder / "labels" / f"{index}.txt").write_text("1 " + " ".join(str(number) for number in line))
    (folder / "data.yaml").write_text(f"names: [ant, bee]\nval: images\n{yaml}")
    return folder


def coco_labels(folder, **shape):
    names = [save(tinted(index % 3, index, (SIDE, SIDE)), folder / f"{index}.png").name for index in range(IMAGES)]
    content = {
        "images": [{"id": name, "file_name": name, "width": SIDE, "height": SIDE} for name in names],
        # Roboflow lists an empty parent category first.
        "categories": [{"id": 0, "name": "insects", "supercategory": "none"}]
        + [{"id": id_, "name": name, "supercategory": "insects"} for id_, name in ((1, "ant"), (2, "bee"))],
        "annotations": [
            {"image_id": name, "category_id": 2, "bbox": [16, 16, 32, 16], "area": 512, **shape} for name in names
        ],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(content))
    return folder


def masks(folder, shift=0):
    for index in range(IMAGES):
        save(tinted(index % 3, index), folder / "images" / f"{index}.png")
        numbers = np.full((20, 24), (index + shift) % 3, np.uint8)
        numbers[0] = 255
        save(Image.fromarray(numbers), folder / "masks" / f"{index}.png")
    return folder


def test_masks_are_scored_apart_from_their_boxes(tmp_path):
    left, whole = ([16, 16, right, 16, right, 32, 16, 32] for right in (32, 48))
    model = segmenter(tmp_path)
    found = octavo.evaluate(model, coco_labels(tmp_path / "coco", segmentation=[left])).metrics
    assert (found["map"], found["mask_map"]) == (100, 100)
    found = octavo.evaluate(model, yolo_labels(tmp_path / "yolo", np.array(whole) / SIDE)).metrics
    assert found["map"] == 100 and found["mask_map"] <= 10


# With an area of 512, a distance of 12 has a similarity of 0.87. YOLO's labels have no area, so 0.53 of the box counts.
@pytest.mark.parametrize(("shift", "by_box", "by_area"), [(0, 100, 100), (12, 60, 80)])
def test_keypoints_are_scored_by_their_distance(tmp_path, shift, by_box, by_area):
    points = np.array([20 + shift, 20, 2, 40 - shift, 28, 2])
    line = [*np.array([32, 24, 32, 16]) / SIDE, *points / [SIDE, SIDE, 1, SIDE, SIDE, 1]]
    for data, score in (
        (yolo_labels(tmp_path / "yolo", line, "kpt_shape: [2, 3]"), by_box),
        (coco_labels(tmp_path / "coco", keypoints=points.tolist()), by_area),
    ):
        found = octavo.evaluate(poser(tmp_path), data).metrics
        assert (found["map"], found["pose_map"]) == (100, score)


@pytest.mark.parametrize(("shift", "score"), [(0, 100), (1, 0)])
def test_a_class_map_is_scored_on_its_labelled_pixels(tmp_path, shift, score):
    found = octavo.evaluate(
        mapper(tmp_path), masks(tmp_path / "data", shift), overrides=["task=semantic", "labels.check=false"]
    )
    assert found.metrics["miou"] == score


def embedder(folder):
    return colour_classifier(folder / "vectors.onnx")


CASES = {
    "segment": (segmenter, [], "mask_agreement", lambda found: found.boxes[0].area == 256),
    "pose": (poser, [], "pose_agreement", lambda found: found.boxes[0].keypoints[1] == (40, 28, 0.9)),
    "semantic": (mapper, ["task=semantic"], "agreement_miou", lambda found: found.regions[0].index == 0),
    "embed": (embedder, ["task=embed"], "cosine", lambda found: np.argmax(found.vector) == 0),
}


@pytest.mark.parametrize("output", ["raw", "answers"])
@pytest.mark.parametrize("task", CASES)
def test_each_is_quantized_gated_reported_and_drawn(tmp_path, task, output):
    make, settings, metric, is_right = CASES[task]
    out, page, image = (
        tmp_path / "int8.onnx",
        tmp_path / "report.html",
        save(tinted(0, 99, (SIDE, SIDE)), tmp_path / "a.png"),
    )
    overrides = [*LENIENT, *settings, f"quant.output={output}"]
    result = octavo.quantize(make(tmp_path), flat(tmp_path / "images", 30), out, overrides=overrides, report=page)
    assert (result.spec.task, result.metric, result.verdict.status) == (task, metric, "pass")
    assert result.verdict.summary.replace("'", "&#39;") in page.read_text()
    (found,) = octavo.predict(out, image, draw=tmp_path / "drawn")
    assert is_right(found) and (tmp_path / "drawn/a.png").is_file()


def test_an_embedding_must_stay_near_floats_even_where_its_neighbours_are_right(tmp_path):
    overrides = [*LENIENT, "task=embed", "gate.min_cosine=1.0000001", "gate.max_drop=50"]
    result = octavo.quantize(
        embedder(tmp_path), class_folders(tmp_path / "d", 10), tmp_path / "o.onnx", overrides=overrides
    )
    assert (result.metric, result.score.value, result.verdict.status) == ("nearest_top1", 100, "fail")
    assert "gate.min_cosine" in result.verdict.summary


@pytest.mark.parametrize(
    ("task", "message"), [("segment", "task: segment"), ("pose", "task: pose"), ("obb", "rotated boxes")]
)
def test_what_follows_the_scores_is_never_taken_for_classes(tmp_path, task, message):
    with pytest.raises(OctavoError, match=message):
        resolve(fixed(tmp_path / "net.onnx", stated(task), rows=table(*POINTS)), ["task=detect"])


def test_an_ambiguous_table_is_generic_with_the_keys_that_settle_it(tmp_path, caplog):
    assert resolve(fixed(tmp_path / "net.onnx", {}, rows=table(-3, 7))).spec.task == "generic"
    assert "task=pose" in caplog.text


def test_a_yolox_gets_its_own_preprocessing(tmp_path):
    found = resolve(fixed(tmp_path / "net.onnx", {}, rows=np.full((1, CELLS, 7), 0.3))).spec
    assert (found.decode, found.preprocess.channels, found.preprocess.divide, found.preprocess.align) == (
        "yolox",
        "bgr",
        1,
        "top_left",
    )


@pytest.mark.parametrize(
    "outputs",
    [
        {"rows": [[[*BOX, 0.9, 1]] + [[0, 0, 1, 1, 0, 0]] * 19]},
        {"boxes": [[BOX] * CELLS], "scores": table()[:, 4:].transpose(0, 2, 1)},
        {"logits": [[[0, 9, 0]] + [[0, 0, 9]] * 9], "boxes": [[[0.5, 0.375, 0.5, 0.25]] * 10]},
        {"logits": [[[-9, 3]] + [[-9, -9]] * 9], "boxes": [[[0.5, 0.375, 0.5, 0.25]] * 10]},
    ],
    ids=["finished rows", "corners apart", "DETR", "RT-DETR"],
)
def test_each_form_of_detector_is_recognised_and_read(tmp_path, outputs):
    (found,) = octavo.predict(
        fixed(tmp_path / "net.onnx", {}, **outputs), save(tinted(0, 0, (SIDE, SIDE)), tmp_path / "a.png")
    )
    assert [(box.index, box.box) for box in found.boxes] == [(1, BOX)]
