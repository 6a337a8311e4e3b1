"""A graph that fails its check gives a plainer file. A programming error gives none."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import open_dataset
from octavo.graph import exact
from octavo.jobs.calibrate import calibrate
from octavo.quantizer import build, fallback
from octavo.quantizer.backends.onnx.backend import OnnxBackend
from octavo.quantizer.calibration import collect
from tests.quantizer.nets import Net, decibels, quantize, run


@pytest.fixture(scope="module")
def small():
    net = Net()
    x = net.conv(net.conv(net.conv(net.input, 64, then="Relu"), 64, then="Relu"), 64, then="Relu")
    return net.model(net.classifier(x)), net.images(8)


def negated(graph):
    graph.node[-1].output[0] = "before"
    graph.node.append(onnx.helper.make_node("Neg", ["before"], [graph.output[0].name]))


def unloadable(graph):
    graph.node.append(onnx.helper.make_node("Sigmoid", [graph.output[0].name], ["x"]))
    graph.output.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.INT8, [None, None]))


def spoil(monkeypatch, how, times):
    """The first files that the back end writes are spoilt."""
    write, calls = OnnxBackend.write, itertools.count()

    def spoilt(backend, network):
        model = onnx.load_from_string(write(backend, network))
        if next(calls) < times:
            how(model.graph)
        return model.SerializeToString()

    monkeypatch.setattr(OnnxBackend, "write", spoilt)


@pytest.mark.parametrize("how", [negated, unloadable])
@pytest.mark.parametrize(("failures", "outcome"), [(1, fallback.ONLY_LAYERS), (2, fallback.ONLY_WEIGHTS)])
def test_each_failed_check_leads_to_the_next_plainer_form(small, monkeypatch, how, failures, outcome):
    spoil(monkeypatch, how, failures)
    model, images = small
    result = quantize(model, images)[1]
    assert result.notes[0].startswith(outcome) and "failed its check" in result.notes[0]
    assert len(result.layers) == 4 and any(layer.quantized for layer in result.layers) == (failures == 1)
    assert decibels(run(model, images)[0], run(result.model, images)[0]) > 20
    assert result.model.ByteSize() < 0.35 * model.ByteSize()


def test_the_last_form_is_checked_too(small, monkeypatch):
    spoil(monkeypatch, negated, 3)
    with pytest.raises(OctavoError, match=r"no file was written.*dB from float"):
        quantize(*small)


def test_a_graph_that_the_runtime_refuses_to_calibrate_keeps_its_layers_in_float(small, monkeypatch):
    session = collect.session
    monkeypatch.setattr(collect, "session", lambda model, names: session(model, [*names, "no such tensor"]))
    (note,) = quantize(*small)[1].notes
    assert note == f"{fallback.ONLY_WEIGHTS}, because none could be calibrated."


def crash(error):
    def crashing(*_, **__):
        raise error("a mistake of ours")

    return crashing


@pytest.mark.parametrize("error", [KeyError, RuntimeError, ValueError, AssertionError])
@pytest.mark.parametrize("name", ["plan", "fit"])
def test_a_programming_error_is_raised(small, monkeypatch, name, error):
    monkeypatch.setattr(build, name, crash(error))
    with pytest.raises(error, match="a mistake of ours"):
        quantize(*small)


def test_a_programming_error_in_a_rewrite_is_raised(small):
    model, images = small
    with pytest.raises(IndexError, match="a mistake of ours"):
        exact.rewrite(ir.from_proto(model), [{"image": images[0]}], [crash(IndexError)])


def test_a_crash_in_calibration_leaves_no_statistics(small, monkeypatch, tmp_path):
    model, images = small
    onnx.save(model, path := tmp_path / "net.onnx")
    np.savez(tmp_path / "feeds.npz", image=np.concatenate(images))
    monkeypatch.setattr(collect, "measure_gains", crash(TypeError))
    with pytest.raises(TypeError, match="a mistake of ours"):
        calibrate(path, Spec(source="net.onnx", task="generic"), open_dataset("feeds.npz", tmp_path), tmp_path / "out")
    assert not (tmp_path / "out").exists()
