"""`quant.input: uint8` and `quant.output: answers` in a `.tflite` file, each against the plain file."""

import numpy as np
import pytest

from octavo.config.spec import Quant, Spec
from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import normalize
from octavo.quantizer import engines
from octavo.quantizer.planning.placer import Placer
from octavo.runtimes.litert.file import float_operators
from octavo.runtimes.litert.runner import Program
from octavo.tasks import task_named
from octavo.tasks.recogniser import ModelInfo
from tests.quantizer import detectors
from tests.quantizer.nets import Net, as_feeds, decibels
from tests.quantizer.test_litert import saved

pytest.importorskip("ai_edge_litert")


def both(folder, model, feeds, change, target="litert", **keys):
    """The spec, the plain file, the one with that change to its recipe, and the notes on the latter."""
    path = saved(model, feeds[0], folder)
    preprocess = {"size": feeds[0]["image"].shape[2:]} | keys.pop("preprocess", {})
    specs = [
        Spec(source="net.onnx", preprocess=preprocess, quant={"target": target} | each, **keys) for each in ({}, change)
    ]
    statistics = engines.calibrate(path, feeds, specs[0])
    results = [engines.quantize(path, feeds, statistics, spec) for spec in specs]
    return specs[1], *(Program(each.content, "net", 1) for each in results), results[1].notes


def outputs(program, image):
    found = program.decoded({}, program.invoke(program.encoded({"image": image})))
    return dict(zip((port.name for port in program.outputs), found, strict=True))


def answers(folder, net, model, task, **keys):
    """What the decoder makes of the plain file's outputs for an image, and the other file's outputs."""
    spec, raw, finished, notes = both(folder, model, as_feeds(net.images(8)), {"output": "answers"}, task=task, **keys)
    assert not [note for note in notes if "quant.output" in note]
    values = outputs(raw, image := net.images(1, seed=5)[0])
    info = ModelInfo(spec.preprocess.size, values, classes=len(spec.classes or ()), answers=True)
    return task_named(task).decoder(spec, info).decode(values), outputs(finished, image)


@pytest.mark.parametrize("family", ["yolov5", "yolox", "yolov8", "detr"])
def test_a_detector_gives_its_best_hundred_boxes(tmp_path, family):
    net, model = getattr(detectors, family, detectors.queries)()
    expected, found = answers(tmp_path, net, model, "detect", decode=family)
    (rows,), count = found.pop("detections"), len(expected.rows)
    assert not found and rows.shape == (100, 6) and count > 3 and not rows[count:].any()
    # Heads in 8 bits give equal scores, and NMS may then keep either box.
    assert np.isclose(rows[:, None], expected.rows, atol=0.05).all(axis=2).any(axis=0).mean() > 0.9


def test_an_image_without_objects_gives_zeros(tmp_path):
    _, found = answers(tmp_path, *detectors.yolov8(bias=-40.0), "detect", decode="yolov8")
    assert not found["detections"].any()


def test_a_classifier_adds_its_five_best_classes(tmp_path):
    net = Net()
    _, found = answers(tmp_path, net, net.model(net.classifier(net.conv(net.input, 16, then="Relu"))), "classify")
    logits, classes, _ = found.values()
    np.testing.assert_array_equal(classes, np.argsort(-logits)[:, :5])


@pytest.mark.parametrize("family", ["openseeface", "heatmaps"])
def test_heat_maps_become_points(tmp_path, family):
    net = Net(size=32)
    model = net.model(net.conv(net.conv(net.input, 16, stride=2, then="Relu"), 12, 1, then="Sigmoid"))
    expected, found = answers(tmp_path, net, model, "landmarks", decode=family)
    np.testing.assert_allclose(found["points_in_pixels"][0], expected, atol=0.01)


@pytest.mark.parametrize("classes", [5, 1])
def test_logits_become_a_map_of_class_numbers(tmp_path, classes):
    net = Net(size=32)
    model = net.model(net.conv(net.conv(net.input, 16, stride=2, then="Relu"), classes, 1))
    expected, found = answers(tmp_path, net, model, "semantic")
    assert (found["classes"][0] == expected.numbers).mean() > 0.99


@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize(("target", "in_integers"), [("litert", True), ("litert", False), ("micro", True)])
def test_the_file_normalises_rgb_bytes_itself(tmp_path, monkeypatch, target, in_integers, channels):
    monkeypatch.setattr(Placer, "choose", lambda self, _: self.assess(self.candidates * in_integers))
    net = Net(channels=1 if channels == "gray" else 3, size=24)
    model = net.model(net.conv(net.conv(net.input, 16, stride=2, then="Relu"), 4))
    keys = {"channels": channels} | ({"mean": 0.4} if channels == "gray" else {"mean": [0.3, 0.4, 0.6], "std": 0.25})
    pixels = np.random.default_rng(0).integers(0, 256, (8, 1, 24, 24, 3), np.uint8)
    settings = Spec(source="net.onnx", preprocess=keys).preprocess
    images = [normalize(each, settings).transpose(0, 3, 1, 2) for each in pixels]
    _, plain, taking, _ = both(
        tmp_path, model, as_feeds(images), {"input": "uint8"}, target, task="generic", preprocess=keys
    )
    assert [(port.dtype, port.shape) for port in taking.inputs] == [(np.uint8, (1, 24, 24, 3))]
    assert decibels(*outputs(plain, images[0]).values(), *outputs(taking, pixels[0]).values()) > 30
    assert not (float_operators(taking.content, "net") if target == "micro" else taking.off_xnnpack())


@pytest.mark.parametrize(
    ("recipe", "says"),
    [
        ({"target": "micro", "output": "answers"}, "decoding needs float"),
        ({"target": "litert", "input": "uint8", "layout": "nchw"}, "has no layout=nchw"),
    ],
)
def test_what_such_a_file_cannot_do_is_refused(recipe, says):
    with pytest.raises(OctavoError, match=says):
        engines.check(Quant(**recipe))
