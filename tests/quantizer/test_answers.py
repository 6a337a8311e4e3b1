"""`quant.output: answers`: each file gives what the task's decoder makes of the raw file's outputs."""

import numpy as np
import onnx
import pytest

from octavo.graph.exact.trace import session
from octavo.quantizer.planning.placer import Placer
from octavo.tasks import task_named
from octavo.tasks.recogniser import ModelInfo
from tests.quantizer import detectors
from tests.quantizer.nets import Net, quantize

FAMILIES = {
    "yolov5": detectors.yolov5,
    "yolox": detectors.yolox,
    "yolov8": detectors.yolov8,
    "detr": detectors.queries,
    "rtdetr": detectors.queries,
}


def outputs(model, images):
    return dict(
        zip((output.name for output in model.graph.output), session(model).run(None, {"image": images}), strict=True)
    )


def both(net, model, task, decode=None, **more):
    """A function that decodes the outputs of either file, the raw file, and the file with answers."""
    images = net.images(8)
    (_, raw), (spec, finished) = (
        quantize(model, images, task, decode, output=each, **more) for each in ("raw", "answers")
    )
    assert not [note for note in finished.notes if "quant.output" in note]
    assert {node.domain for node in finished.model.graph.node} == {""}
    assert onnx.TensorProto.INT16 not in {each.data_type for each in finished.model.graph.initializer}  # for TensorRT

    def read(values):
        found = ModelInfo(spec.preprocess.size, values, classes=len(spec.classes or ()), answers=True)
        return task_named(task).decoder(spec, found).decode(values)

    return read, raw.model, finished.model


@pytest.mark.parametrize(
    "recipe", [{}, {"target": "accelerator"}, {"engine": "onnxruntime", "mode": "dynamic"}], ids=str
)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_detector_gives_each_image_of_a_batch_its_best_hundred_boxes(family, recipe):
    net, model = FAMILIES[family](batch="N")
    decode, raw, finished = both(net, model, "detect", family, **recipe)
    batch = np.concatenate(net.images(3, seed=5))
    ((name, found),) = outputs(finished, batch).items()
    assert (name, found.shape, found.dtype) == ("detections", (3, 100, 6), np.float32)
    for index, rows in enumerate(found):
        expected = decode({key: x[index : index + 1] for key, x in outputs(raw, batch).items()}).rows
        assert len(expected) > 3
        # Equal scores may come in either order.
        np.testing.assert_allclose(rows[: len(expected), 4], expected[:, 4], atol=1e-4)
        assert np.isclose(rows[:, None], expected, atol=0.05).all(axis=2).any(axis=0).mean() > 0.9
        assert not rows[len(expected) :].any()


@pytest.mark.parametrize("family", ["yolov5", "yolox", "yolov8"])
def test_only_the_cells_that_pass_in_8_bits_are_computed_in_float(family, monkeypatch):
    # Heads this small are faster in float.
    monkeypatch.setattr(Placer, "choose", lambda self, _: self.assess(self.candidates))
    net, model = FAMILIES[family]()
    _, raw, finished = both(net, model, "detect", family)
    made_by = {node.output[0]: node.op_type for node in finished.graph.node}
    products = [node for node in finished.graph.node if node.op_type == "MatMulInteger"]
    assert products and {made_by[node.input[0]] for node in products} == {"Gather"}
    assert "Gemm" in {node.op_type for node in raw.graph.node} - set(made_by.values())


@pytest.mark.parametrize("family", ["yolov5", "yolov8"])
def test_an_image_without_objects_gives_zeros(family):
    net, model = FAMILIES[family](bias=-40.0)
    assert not outputs(both(net, model, "detect", family)[2], net.images(1)[0])["detections"].any()


def test_keypoints_follow_their_boxes():
    net, model = detectors.yolov8(extras=6)
    decode, raw, finished = both(net, model, "pose", "yolov8", classes=list("abcde"))
    expected, found = (decode(outputs(each, net.images(1, seed=5)[0])).table for each in (raw, finished))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_classifier_adds_its_five_best_classes():
    net = Net()
    _, _, finished = both(net, net.model(net.classifier(net.conv(net.input, 16, then="Relu"))), "classify")
    logits, classes, scores = outputs(finished, np.concatenate(net.images(2))).values()
    np.testing.assert_array_equal(classes, np.argsort(-logits)[:, :5])
    np.testing.assert_allclose(scores[:, 0], (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).max(1), rtol=1e-4)


@pytest.mark.parametrize("family", ["openseeface", "points", "heatmaps"])
def test_heat_maps_become_points(family):
    net = Net(size=32)
    model = net.model(net.conv(net.conv(net.input, 16, stride=2, then="Relu"), 12, 1, then="Sigmoid"))
    decode, raw, finished = both(net, model, "landmarks", family)
    image = net.images(1, seed=5)[0]
    (points,) = outputs(finished, image).values()
    np.testing.assert_allclose(points[0], decode(outputs(raw, image)), atol=0.01)


@pytest.mark.parametrize(("classes", "stride"), [(5, 1), (5, 2), (1, 1)])
def test_logits_become_a_map_of_class_numbers(classes, stride):
    net = Net(size=32)
    model = net.model(net.conv(net.conv(net.input, 16, stride=stride, then="Relu"), classes, 1))
    decode, raw, finished = both(net, model, "semantic")
    image = net.images(1, seed=5)[0]
    (found,) = outputs(finished, image).values()
    assert found.shape == (1, 32, 32) and (found[0] == decode(outputs(raw, image)).numbers).mean() > 0.99


def test_a_model_with_nothing_to_decode_keeps_its_outputs_and_says_so():
    net = Net()
    model = net.model(net.conv(net.input, 4))
    _, result = quantize(model, net.images(8), output="answers")
    assert result.model.graph.output == model.graph.output and "need no decoding" in result.notes[-1]
