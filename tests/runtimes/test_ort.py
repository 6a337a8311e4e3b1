import numpy as np
import onnxruntime
import pytest

from octavo import runtimes
from octavo.core.errors import OctavoError
from octavo.core.formats import TARGET_KEY
from octavo.runtimes import CannotRun, Port, machine
from octavo.runtimes.feeds import random_feed
from tests.runtimes.builders import Graph, convolution, dense, scale


def test_a_runner_tells_its_ports_device_and_threads(tmp_path):
    with runtimes.load(dense(tmp_path / "m.onnx"), device="cpu", threads=2) as runner:
        assert runner.inputs == (Port("x", np.dtype("float32"), ("batch", 8)),)
        assert (runner.device, runner.threads) == ("CPU", 2)
        assert runner.run({"x": np.ones((3, 8), np.float32)})[0].shape == (3, 4)


def test_an_unknown_runtime_or_provider_is_refused_with_the_choices(tmp_path):
    with pytest.raises(OctavoError, match='did you mean "tinygrad"'):
        runtimes.load(dense(tmp_path / "m.onnx"), "tinygard")
    with pytest.raises(OctavoError, match=r'has .*CPU.*, received "abacus"'):
        runtimes.load(tmp_path / "m.onnx", device="abacus")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_falls_back_to_the_cpu_is_an_error(tmp_path, monkeypatch):
    installed = onnxruntime.get_available_providers()
    if "CUDAExecutionProvider" in installed:
        pytest.skip("needs a build without CUDA")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*installed, "CUDAExecutionProvider"])
    with pytest.raises(OctavoError, match="expected CUDA, but ONNX Runtime fell back to CPU"):
        runtimes.load(dense(tmp_path / "m.onnx"), device="cuda")


def test_a_wrong_input_is_named_with_its_shape(tmp_path):
    with (
        runtimes.load(dense(tmp_path / "m.onnx")) as runner,
        pytest.raises(CannotRun, match="on x of 1×5: Got invalid"),
    ):
        runner.run({"x": np.ones((1, 5), np.float32)})


def test_an_accelerator_file_does_not_saturate_even_where_layers_share_a_zero_point(tmp_path):
    graph = Graph()
    x = graph.DequantizeLinear(graph.input("x", [1, 16, 4, 4], "uint8"), scale(1), np.uint8(0))
    zero = graph.constant(np.int8(0))
    for weight in (127, 100):
        weights = graph.DequantizeLinear(np.full((16, 16, 1, 1), weight, np.int8), scale(1), zero)
        graph.output(graph.QuantizeLinear(graph.Conv(x, weights), scale(4096), np.uint8(0)))
    with runtimes.load(graph.save(tmp_path / "m.onnx", metadata={TARGET_KEY: "accelerator"})) as runner:
        answers = runner.run({"x": np.full((1, 16, 4, 4), 255, np.uint8)})
    assert [np.unique(answer).tolist() for answer in answers] == [[round(16 * w * 255 / 4096)] for w in (127, 100)]


@pytest.mark.parametrize(
    ("target", "cpu_class", "warns"),
    [("x86-vnni", "x86-avx2", True), ("x86-vnni", "x86-vnni", False), ("portable", "x86-avx2", False)],
)
def test_a_vnni_file_warns_once_on_a_cpu_without_it(tmp_path, monkeypatch, caplog, target, cpu_class, warns):
    here = machine.fingerprint().model_copy(update={"cpu_class": cpu_class})
    monkeypatch.setattr(machine, "fingerprint", lambda: here)
    path = convolution(tmp_path / "warned.onnx", quantized=True, metadata={TARGET_KEY: target})
    for _ in range(2):
        with runtimes.load(path) as runner:
            runner.run(random_feed(runner.inputs))
    assert caplog.text.count("quant.target=portable") == warns
