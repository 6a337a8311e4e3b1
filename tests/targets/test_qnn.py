"""The target `qnn`, on Qualcomm's HTP back end. Only .ci/run installs that, since it has a licence of its own."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.graph.exact.edit import constant
from octavo.measure import makers
from octavo.measure.makers.htp import last_integers
from octavo.targets.qnn import QNN
from tests.quantizer.nets import Net, as_feeds
from tests.quantizer.test_litert import quantized, saved
from tests.targets.test_micro import detector


def test_it_builds_up_to_the_last_layers_and_gives_the_scored_answers(tmp_path):
    _, heads, feeds, path = detector(tmp_path, "qnn")
    assert len(last_integers(onnx.load(path).graph)) == len(heads)
    pytest.importorskip("onnxruntime_qnn")
    (found,) = makers.check_file(path, QNN, tmp_path / "net.onnx", zip(feeds[:4], feeds, strict=False))
    assert found.status == "pass", found.sentence
    assert found.simulated_decibels > 20 and found.decibels > found.simulated_decibels - 3


def test_each_factor_that_scales_a_layers_sums_is_a_float16(tmp_path):
    def scale(pair):
        return constant(pair, 1).astype(float)

    convolutions = [node for node in ir.load(detector(tmp_path, "qnn")[3]).graph if node.op_type == "Conv"]
    factors = [
        scale(node.inputs[0].producer()) * scale(node.inputs[1].producer()) / scale(node.successors()[0])
        for node in convolutions
    ]
    mantissas = np.frexp(np.concatenate(factors))[0]
    np.testing.assert_allclose(mantissas, mantissas.astype(np.float16), rtol=1e-6)


def test_a_file_that_would_fall_back_to_the_cpu_fails(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    net = Net(batch=1)
    feeds = as_feeds(net.images(8))
    path = saved(net.model(net.conv(net.op("Selu", net.conv(net.input, 8)), 4)), feeds[0], tmp_path)
    (found,) = makers.check_file(quantized(path, feeds, "qnn")[0], QNN, path, [(feeds[0], feeds[0])])
    assert found.status == "fail" and "refuses the file" in found.sentence
