"""Texts and pictures that are misread stop the run, and what the message says makes the score right."""

import itertools

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import octavo
from octavo.core.errors import OctavoError
from tests.datasets.builders import save
from tests.tasks.builders import write_model
from tests.tasks.test_image import SIDE, filtering
from tests.tasks.test_text import CLASSES, lines, reader

TEXTS = ["".join(symbols) for symbols in itertools.product("a#,", repeat=3)][::3]


@pytest.fixture
def texts(tmp_path):
    return lines(tmp_path / "data", [("-".join(text), text) for text in TEXTS])


@pytest.mark.parametrize(
    ("blank_last", "wrong", "right"), [(True, "ctc_blank_last", "ctc"), (False, "ctc", "ctc_blank_last")]
)
def test_a_blank_at_the_other_end_names_its_decoder(tmp_path, texts, blank_last, wrong, right):
    model = reader(tmp_path / "m.onnx", blank_last=not blank_last)
    with pytest.raises(OctavoError, match=rf"add -S decode={right}\."):
        octavo.evaluate(model, texts, overrides=[CLASSES, f"decode={wrong}"])
    assert octavo.evaluate(model, texts, overrides=[CLASSES, f"decode={right}"]).metrics["cer"] == 0


@pytest.mark.parametrize(
    ("alphabet", "remedy"),
    [
        ('[" ",a,"#",","]', 'move " " from the start'),
        ('[blank,a,"#",","]', 'move "blank" from the start'),
        ('["#",","," ",a]', 'move "a" to the start'),
    ],
)
def test_an_alphabet_shifted_by_one_stops_unless_the_check_is_off(tmp_path, texts, alphabet, remedy):
    model, settings = reader(tmp_path / "m.onnx"), [f"classes={alphabet}"]
    with pytest.raises(OctavoError, match=f"shifted by one: 0 of 27 .* {remedy}"):
        octavo.evaluate(model, texts, overrides=settings)
    assert octavo.evaluate(model, texts, overrides=[*settings, "labels.check=false"]).metrics["cer"] > 50


def test_characters_that_the_model_cannot_write_are_named(tmp_path, texts, caplog):
    octavo.evaluate(model := reader(tmp_path / "m.onnx"), texts, overrides=[CLASSES])
    assert "alphabet" not in caplog.text
    texts.write_text(texts.read_text().replace("a", "A"))
    octavo.evaluate(model, texts, overrides=[CLASSES])
    assert 'alphabet lacks, such as "A"' in caplog.text


def pairs(folder, image="{}", target="{}", shift=0, zoom=1):
    for index in range(8):
        picture = Image.fromarray(np.random.default_rng(index).integers(0, 256, (SIDE, SIDE, 3), np.uint8))
        save(picture, folder / "images" / f"{image.format(1000 + index)}.png")
        name = target.format(1000 + (index + shift) % 8)
        save(picture.resize((zoom * SIDE,) * 2, Image.Resampling.NEAREST), folder / "targets" / f"{name}.png")
    return folder


def copier(path, gain=1.0):
    return filtering(path, gain * np.eye(3)[..., None, None])


def test_pictures_on_another_scale_name_their_decoder(tmp_path):
    model, data = copier(tmp_path / "m.onnx", 1 / 255), pairs(tmp_path / "data")
    settings = ["task=image", "preprocess.divide=1"]
    with pytest.raises(OctavoError, match=r"add -S decode=unit\."):
        octavo.evaluate(model, data, overrides=settings)
    assert octavo.evaluate(model, data, overrides=[*settings, "decode=unit"]).metrics["psnr"] > 100


def test_targets_under_other_images_names_stop_but_a_model_with_one_picture_does_not(tmp_path):
    data = pairs(tmp_path / "data", shift=1)
    with pytest.raises(OctavoError, match="fit other images' targets"):
        octavo.evaluate(copier(tmp_path / "m.onnx"), data)
    assert octavo.evaluate(copier(tmp_path / "dark.onnx", 0), data, overrides=["task=image"]).metrics["psnr"] < 10


@pytest.mark.parametrize(("image", "target"), [("{}x4", "{}"), ("{}_LR", "{}_HR"), ("a{}_noisy", "a{}_clean")])
def test_pairs_are_found_under_their_usual_marks(tmp_path, image, target):
    assert octavo.evaluate(copier(tmp_path / "m.onnx"), pairs(tmp_path / "data", image, target)).metrics["psnr"] > 100


def test_targets_that_match_no_image_are_named(tmp_path, caplog):
    model, data = copier(tmp_path / "m.onnx"), pairs(tmp_path / "data", "in{}", "out{}")
    with pytest.raises(OctavoError, match=r"no target has the name of an image\. One is targets/out1000\.png"):
        octavo.evaluate(model, data)
    octavo.evaluate(model, data, reference=model)
    assert "Scoring without labels" in caplog.text


def test_targets_smaller_than_the_models_scale_stop(tmp_path):
    node = helper.make_node("Resize", ["image", "", "scales"], ["out"])
    weights = {"scales": np.array([1, 1, 3, 3], "f4")}
    model = write_model(tmp_path / "m.onnx", [node], [1, 3, SIDE, SIDE], {"out": [1, 3, 3 * SIDE, 3 * SIDE]}, weights)
    with pytest.raises(OctavoError, match=r"enlarges 3 times, but .* 16×16 pixels and its target 32×32"):
        octavo.evaluate(model, pairs(tmp_path / "two", zoom=2))
    assert octavo.evaluate(model, pairs(tmp_path / "three", zoom=3)).metrics["psnr"] > 100
