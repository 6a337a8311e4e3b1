"""Labels that are misread stop the run, and the keys that the message names make the score right."""

import json
import re

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import octavo
from octavo.core.errors import OctavoError
from tests.datasets.builders import class_folders, save
from tests.tasks.builders import colour_classifier, constant, write_model


def mended(model, data, *overrides):
    """The keys that the refusal names, and the scores with them."""
    with pytest.raises(OctavoError, match="fit far better") as refusal:
        octavo.evaluate(model, data, overrides=overrides)
    keys = re.findall(r"-S (\S+[^\s.])", str(refusal.value).split("To read them so")[1].split(" If they")[0])
    return keys, octavo.evaluate(model, data, overrides=[*overrides, *keys]).metrics


@pytest.mark.parametrize(
    ("folders", "order", "keys"),
    [
        ("1 2 3", (0, 1, 2), ["labels.offset=-1"]),
        ("1 2 3", (0, 1, 2, None), ["labels.offset=-1"]),
        ("0 1 2", (None, 0, 1, 2), ["labels.offset=1"]),
        ("ant bee cat", (None, 0, 1, 2), ["labels.offset=1"]),
        ("5 20 30", (0, 1, 2), ["labels.numbering=consecutive"]),
        ("10 2 9", (0, 1, 2), ["labels.numbering=text"]),
        ("c1 c2 c10", (0, 1, 2), ["labels.numbering=consecutive"]),
    ],
)
def test_misread_classes_stop_with_the_keys_that_mend_them(tmp_path, folders, order, keys):
    data = class_folders(tmp_path / "d", names=folders.split())
    named, scores = mended(colour_classifier(tmp_path / "net.onnx", order=order), data)
    assert (named, scores["top1"]) == (keys, 100)


def test_a_wrong_key_is_caught_too_unless_the_check_is_off(tmp_path):
    model, data = (
        colour_classifier(tmp_path / "net.onnx", order=(0, 1, 2, None)),
        class_folders(tmp_path / "d", 4, "012"),
    )
    assert mended(model, data, "labels.offset=1")[1]["top1"] == 100
    assert octavo.evaluate(model, data, overrides=["labels.offset=1", "labels.check=false"]).metrics["top1"] == 0


def test_quantize_stops_before_it_calibrates_and_scores_right_with_the_key(tmp_path, monkeypatch):
    model, data = (
        colour_classifier(tmp_path / "net.onnx", order=(None, 0, 1, 2)),
        class_folders(tmp_path / "d", 8, "012"),
    )
    with monkeypatch.context() as patch, pytest.raises(OctavoError, match=r"labels\.offset=1"):
        patch.setattr("octavo.commands.quantize.calibrate", None)
        octavo.quantize(model, data, tmp_path / "int8.onnx", overrides=["quant.samples=6"])
    result = octavo.quantize(model, data, tmp_path / "int8.onnx", overrides=["quant.samples=6", "labels.offset=1"])
    assert result.evaluations[0].reference.metrics["top1"].value == 100


def test_a_few_images_prove_nothing(tmp_path):
    model = colour_classifier(tmp_path / "net.onnx", order=(None, 0, 1, 2))
    assert octavo.evaluate(model, class_folders(tmp_path / "d", 1, "012")).metrics["top1"] == 0


def test_a_model_with_one_answer_fits_no_reading(tmp_path):
    class_folders(tmp_path / "d", 30, "0"), class_folders(tmp_path / "d", 2, "1", seed=50)
    assert octavo.evaluate(constant(tmp_path / "net.onnx", [[0, 1, 0]]), tmp_path / "d").metrics["top1"] < 10


@pytest.mark.parametrize("seed", range(8))
def test_a_weak_model_draws_no_alarm(tmp_path, seed):
    """Only two labels in five are the image's colour, which is little above chance."""
    rows, random = [], np.random.default_rng(seed)
    for path in sorted(class_folders(tmp_path / "d", 12, "012").rglob("*.png")):
        label = (int(path.parent.name) + random.choice(3, p=[0.4, 0.3, 0.3])) % 3
        rows.append(f"{path.relative_to(tmp_path)},{label}\n")
    (tmp_path / "list.csv").write_text("".join(rows))
    model = colour_classifier(tmp_path / "net.onnx", order=(0, 1, 2, None))
    assert octavo.evaluate(model, tmp_path / "list.csv").metrics["top1"] < 70


def square_finder(path):
    """A YOLOv8 table with a row for each cell of 16 pixels, whose class is its colour."""
    cells = [(s * (x + 0.5), s * (y + 0.5), s, s) for s in (8, 16, 32) for y in range(64 // s) for x in range(64 // s)]
    nodes = [
        helper.make_node("Conv", ["image", "weight", "bias"], ["logits"], strides=[16, 16]),
        helper.make_node("Sigmoid", ["logits"], ["grid"]),
        helper.make_node("Reshape", ["grid", "shape"], ["found"]),
        helper.make_node("Pad", ["found", "pads"], ["scores"]),
        helper.make_node("Concat", ["cells", "scores"], ["out"], axis=1),
    ]
    weights = {
        "weight": (np.eye(3)[..., None, None] * np.ones((16, 16)) / 12).astype("f4"),
        "bias": np.full(3, -15, "f4"),
        "shape": np.array([1, 3, 16]),
        "pads": np.array([0, 0, 64, 0, 0, 4]),
        "cells": np.array(cells, "f4").T[None],
    }
    return write_model(path, nodes, [1, 3, 64, 64], {"out": [1, 7, 84]}, weights)


def squares(folder, ids, bbox, listed=64):
    """A COCO file of squares. `ids` has the category of each colour that occurs."""
    images, objects = [], []
    for index in range(12):
        colour, left, top = list(ids)[index % len(ids)], 16, 16 * (index % 2)
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[top : top + 16, left : left + 16, colour] = 255
        save(Image.fromarray(pixels), folder / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": listed, "height": listed})
        objects.append({"image_id": index, "category_id": ids[colour], "bbox": bbox(left, top)})
    categories = [{"id": number, "name": f"thing {number}"} for number in ids.values()]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return folder


ALL = {0: 1, 1: 2, 2: 3}


@pytest.mark.parametrize(
    ("ids", "bbox", "listed", "keys"),
    [
        ({0: 1, 2: 3}, lambda x, y: [x, y, 16, 16], 64, ["labels.offset=-1"]),
        ({2: 2}, lambda x, y: [x, y, 16, 16], 64, ["labels.numbering=ids"]),
        (ALL, lambda x, y: [x, y, x + 16, y + 16], 64, ["labels.boxes=xyxy"]),
        (ALL, lambda x, y: [x + 8, y + 8, 16, 16], 64, ["labels.boxes=cxcywh"]),
        (ALL, lambda x, y: [x, y, 16, 16], 640, ["labels.sizes=real"]),
        ({0: 1, 2: 3}, lambda x, y: [x + 8, y + 8, 16, 16], 64, ["labels.offset=-1", "labels.boxes=cxcywh"]),
    ],
)
def test_misread_boxes_stop_with_the_keys_that_mend_them(tmp_path, ids, bbox, listed, keys):
    named, scores = mended(square_finder(tmp_path / "net.onnx"), squares(tmp_path / "d", ids, bbox, listed))
    assert (named, scores["map50"]) == (keys, 100)


def test_ids_without_names_are_not_taken_for_cocos_classes(tmp_path, caplog):
    file = squares(tmp_path / "d", ALL, lambda x, y: [x, y, 16, 16]) / "boxes.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"categories": []}))
    found = octavo.evaluate(square_finder(tmp_path / "net.onnx"), file, overrides=["classes=red,green,blue"])
    assert found.metrics["map50"] == 100 and not any(record.levelname == "WARNING" for record in caplog.records)


def painter(path, order):
    """Gives each pixel the class of its colour. A class that is None is never given."""
    weight = np.array([np.eye(3)[at] if at is not None else -np.ones(3) for at in order], "f4")[..., None, None]
    nodes = [helper.make_node("Conv", ["image", "weight"], ["out"])]
    return write_model(path, nodes, [1, 3, 16, 16], {"out": [1, len(order), 16, 16]}, {"weight": weight})


def painted(folder, values, void=None):
    """Patches of colour, whose masks hold `values`. With `void`, their top rows hold that."""
    for index in range(10):
        colours = np.random.default_rng(index).integers(0, len(values), (4, 4)).repeat(4, 0).repeat(4, 1)
        mask = np.array(values, np.uint8)[colours]
        if void is not None:
            mask[:2] = void
        save(Image.fromarray((255 * np.eye(3)[colours]).astype(np.uint8)), folder / f"images/{index}.png")
        save(Image.fromarray(mask), folder / f"masks/{index}.png")
    return folder


@pytest.mark.parametrize(
    ("values", "void", "order", "keys"),
    [
        ((1, 2, 3), 0, (0, 1, 2), ["labels.offset=-1"]),
        ((1, 2, 3), 0, (0, 1, 2, None), ["labels.offset=-1"]),
        ((1, 2, 3), 0, (None, 0, 1, 2), ["labels.ignore=0"]),
        ((0, 1, 2), 255, (None, 0, 1, 2), ["labels.offset=1"]),
        ((0, 10, 20), 255, (0, 1, 2), ["labels.numbering=consecutive"]),
        ((0, 128, 255), None, (0, 1, 2), ["labels.numbering=consecutive", "labels.map.255=2"]),
    ],
)
def test_misread_masks_stop_with_the_keys_that_mend_them(tmp_path, values, void, order, keys):
    named, scores = mended(
        painter(tmp_path / "net.onnx", order), painted(tmp_path / "d", values, void), "task=semantic"
    )
    assert (named, scores["miou"]) == (keys, 100)


@pytest.mark.parametrize(("values", "void"), [((0, 255), None), ((0, 1), 255)])
def test_255_means_the_same_in_every_mask(tmp_path, values, void):
    data = painted(tmp_path / "d", values, void)
    save(Image.new("RGB", (16, 16), "red"), data / "images/empty.png")
    save(
        Image.fromarray(np.pad(np.zeros((8, 16), np.uint8), ((8, 0), (0, 0)), constant_values=void or 0)),
        data / "masks/empty.png",
    )
    assert (
        octavo.evaluate(painter(tmp_path / "net.onnx", (0, 1)), data, overrides=["task=semantic"]).metrics["miou"]
        == 100
    )


def tagger(path):
    """Gives each colour that the image holds, as a tag."""
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["peaks"], axes=[2, 3], keepdims=0),
        helper.make_node("Gemm", ["peaks", "weight", "bias"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["out"]),
    ]
    weights = {"weight": 10 * np.eye(3, 4, dtype="f4"), "bias": np.full(4, -5, "f4")}
    return write_model(path, nodes, [1, 3, 16, 16], {"out": [1, 4]}, weights)


def test_tags_that_count_from_1_stop_with_the_key_that_mends_them(tmp_path):
    rows = []
    for index, colours in enumerate([(0,), (1,), (2,), (0, 2), (0, 1), (1, 2)] * 3):
        save(Image.new("RGB", (16, 16), tuple(255 * (at in colours) for at in range(3))), tmp_path / f"{index}.png")
        rows.append(f"{index}.png {' '.join(str(at + 1) for at in colours)}\n")
    (tmp_path / "tags.txt").write_text("".join(rows))
    named, scores = mended(tagger(tmp_path / "net.onnx"), tmp_path / "tags.txt", "task=tags")
    assert (named, scores["map"]) == (["labels.offset=-1"], 100)


def test_the_classes_of_an_images_boxes_are_its_tags(tmp_path):
    data = squares(tmp_path / "d", ALL, lambda x, y: [x, y, 16, 16])
    overrides = ["task=tags", "classes=thing 1,thing 2,thing 3,other", "preprocess.resize=stretch"]
    assert octavo.evaluate(tagger(tmp_path / "net.onnx"), data, overrides=overrides).metrics["map"] == 100
