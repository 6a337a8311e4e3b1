"""OpenVINO as a runtime, and the files that are made for it."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import octavo
from octavo import runtimes
from octavo.measure.profile import profile
from octavo.quantizer.backends.onnx.saturation import saturating_layers
from octavo.quantizer.planning.placer import Placer
from octavo.runtimes import open_vino
from octavo.runtimes.base import CannotRun
from octavo.runtimes.feeds import random_feed
from tests.datasets.builders import class_folders
from tests.quantizer import detectors
from tests.quantizer.nets import Net, decibels, mobile_net, quantize, run, swish
from tests.tasks.builders import colour_classifier

pytestmark = pytest.mark.skipif(
    not runtimes.runtime_named("openvino").is_installed(), reason='needs the "openvino" extra'
)


def test_its_file_runs_on_its_integer_kernels_and_answers_as_float_does(tmp_path):
    net, model = mobile_net()
    written = quantize(model, net.images(16), target="openvino")[1].model
    onnx.save(written, path := tmp_path / "int8.onnx")
    images = net.images(8, seed=3)
    with runtimes.load(path, "openvino") as runner:
        found = np.concatenate([runner.run({"image": image})[0] for image in images])
    assert decibels(run(model, images)[0], found) > 25
    assert saturating_layers(ir.from_proto(written)) == []
    timed = profile(path, runtime="openvino")
    assert timed.integer_share > 0.9 and "HardSigmoid" not in {operator.op for operator in timed.operators}


def test_sums_and_copies_are_written_in_the_forms_that_it_fuses(tmp_path, monkeypatch):
    monkeypatch.setattr(Placer, "choose", lambda self, _: self.assess(self.candidates))  # small as the network is
    net = Net(size=16)
    x = net.conv(net.input, 32, then="Relu")
    x = net.op("Relu", net.op("Add", net.conv(net.conv(x, 32, then="Relu"), 32), x))
    pooled = net.op("MaxPool", swish(net, net.conv(x, 32)), kernel_shape=[3, 3], pads=[1] * 4)
    model = net.model(net.conv(net.op("Concat", swish(net, net.conv(x, 32)), pooled, axis=1), 32))
    onnx.save(quantize(model, net.images(16), target="openvino")[1].model, path := tmp_path / "int8.onnx")
    images = net.images(4, seed=3)
    with runtimes.load(path, "openvino") as runner:
        found = np.concatenate([runner.run({"image": image})[0] for image in images])
    assert decibels(run(model, images)[0], found) > 20
    nodes = {node.op_type: node for node in reversed(ir.load(path).graph)}
    assert [each.op_type for each in nodes["Add"].predecessors()] == ["DequantizeLinear"] * 2
    assert [each.op_type for op in ("MaxPool", "Concat") for each in nodes[op].successors()] == ["Concat", "Conv"]


def test_a_detector_takes_pixels_and_gives_its_boxes_there(tmp_path):
    net, model = detectors.yolov8()
    recipe = {"target": "openvino", "input": "uint8", "output": "answers"}
    onnx.save(quantize(model, net.images(8), "detect", "yolov8", **recipe)[1].model, path := tmp_path / "int8.onnx")
    with runtimes.load(path, "openvino") as runner, runtimes.load(path) as usual:
        feed = {"image": np.random.default_rng(0).integers(0, 256, runner.inputs[0].shape, np.uint8)}
        found, expected = (each.run(feed)[0][0] for each in (runner, usual))
    assert found.shape == (100, 6) and expected[4, 4] > 0
    np.testing.assert_allclose(found[:5, 4], expected[:5, 4], atol=0.08)  # it may run in bf16


def by_default(path, feed):
    """The precision and the first output that a program of two lines gets."""
    library = open_vino._library()
    compiled = library.Core().compile_model(path, "CPU")
    return compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name(), compiled(feed)[0]


def test_a_float_file_runs_as_in_any_other_program(tmp_path):
    net, model = mobile_net()
    onnx.save(model, path := tmp_path / "net.onnx")
    precision, answer = by_default(path, feed := {"image": net.images(1)[0]})
    with runtimes.load(path, "openvino") as runner:
        assert decibels(answer, runner.run(feed)[0]) > 30
        assert runner.float_type == precision


def test_the_gate_judges_it_on_openvino_at_its_own_precision(tmp_path):
    images, model = class_folders(tmp_path / "images", each=20), colour_classifier(tmp_path / "net.onnx", width=64)
    settings = ["quant.target=openvino", "quant.samples=20", "classes=red,green,blue"]
    result = octavo.quantize(model, images, tmp_path / "int8.onnx", overrides=settings, report=tmp_path / "report.html")
    with runtimes.load(model) as runner:
        precision, _ = by_default(model, random_feed(runner.inputs))
    assert (result.evaluation.runtime, result.benchmark.reference.precision) == ("openvino", precision)
    assert (result.evaluation.precision, result.score.value) == (precision, 100)
    assert f"on CPU in {result.benchmark.quantized.precision}" in (tmp_path / "report.html").read_text()


def test_more_shapes_than_are_compiled_for_still_run(tmp_path):
    net, model = mobile_net()
    onnx.save(model, path := tmp_path / "net.onnx")
    with runtimes.load(path, "openvino") as runner:
        for batch in range(1, 7):
            images = np.concatenate(net.images(batch))
            assert decibels(run(model, [images])[0], runner.run({"image": images})[0]) > 25  # it may run in bf16


def test_a_file_that_it_cannot_read_is_named(tmp_path):
    (path := tmp_path / "cut.onnx").write_bytes(mobile_net()[1].SerializeToString()[:500])
    with pytest.raises(CannotRun, match=r"OpenVINO could not load cut\.onnx"):
        runtimes.load(path, "openvino")


def test_its_telemetry_is_off_before_its_first_import():
    """The finder looks at the moment of the import and stops it, so nothing could be sent even if this failed."""
    program = """
import os, sys
os.environ.pop("CI", None)
class Watch:
    def find_spec(self, name, *_):
        if name == "openvino":
            sys.exit(os.environ.get("CI", "unset"))
from octavo.runtimes import open_vino
sys.meta_path.insert(0, Watch())
open_vino._library()
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == "true\n"
