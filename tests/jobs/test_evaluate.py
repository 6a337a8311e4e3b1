import base64
import io

import pytest
from PIL import Image

from octavo.jobs.evaluate import evaluate
from octavo.measure.result import Evaluation
from octavo.quantizer.model_file import ModelFile
from tests.datasets.builders import COLOURS, class_folders, data
from tests.tasks.builders import colour_classifier, red_finder, spec_of

SPEC = spec_of("classify", classes=COLOURS)


@pytest.fixture
def images(tmp_path):
    class_folders(tmp_path / "d/train", each=6), class_folders(tmp_path / "d/val", each=10, seed=10)
    return data("d", tmp_path).evaluation


def test_the_drop_is_paired_and_the_changed_images_are_drawn(tmp_path, images):
    right, swapped = colour_classifier(tmp_path / "a.onnx"), colour_classifier(tmp_path / "b.onnx", order=(0, 2, 1))
    found = evaluate(right, ModelFile(swapped), SPEC, images, tmp_path)
    assert found.drops["top1"].value == found.quantized.metrics["flips"].value == pytest.approx(200 / 3)
    assert found.quantized.per_class == {"red": 100, "green": 0, "blue": 0}
    assert len(found.examples) == 8
    for example in found.examples:
        assert example.reference.startswith(example.truth) and not example.quantized.startswith(example.truth)
        assert Image.open(io.BytesIO(base64.b64decode(example.quantized_image))).width == 360
    found.save(tmp_path / "scores.json")
    assert Evaluation.load(tmp_path / "scores.json") == found


def test_stand_in_images_give_decibels_alone(tmp_path):
    first, second = colour_classifier(tmp_path / "a.onnx"), colour_classifier(tmp_path / "b.onnx", width=8)
    found = evaluate(first, ModelFile(second), SPEC, data("builtin:photographs", tmp_path).evaluation, tmp_path)
    assert (found.samples, list(found.quantized.metrics)) == (60, ["sqnr_db"])


def test_tinygrad_gives_a_second_opinion_on_a_sample(tmp_path, images):
    model = colour_classifier(tmp_path / "a.onnx")
    found = evaluate(model, ModelFile(model), SPEC, images, tmp_path, "tinygrad", limit=6)
    assert (found.samples, found.quantized.metrics["top1"].value, found.agrees) == (6, 100, True)
    assert found.agreement["sqnr_db"] > 80


def test_an_operator_that_tinygrad_lacks_is_recorded(tmp_path, images):
    model = red_finder(tmp_path / "a.onnx")
    found = evaluate(
        model, ModelFile(model), spec_of("detect", (64, 64), decode="yolov7"), images, tmp_path, "tinygrad"
    )
    assert "NonMaxSuppression" in found.error
