from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from octavo import runtimes
from octavo.commands.bench import bench
from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.graph.metadata import KEY, Metadata
from octavo.jobs.benchmark import benchmark
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes import machine
from octavo.runtimes.base import CannotRun, Port
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.ort import runner as ort_runner
from octavo.runtimes.remote import host, worker
from octavo.runtimes.site import open_site
from octavo.targets import target_named
from tests.runtimes.builders import Graph, convolution, dense, scale

TENSORRT = "TensorrtExecutionProvider"


def stamp(target, engine="octavo"):
    """As the first release wrote it, with the target's name beside the recipe whatever the engine."""
    return {KEY: Metadata(recipe=Quant(engine=engine, target=target)).model_dump_json(), "octavo.target": target}


@pytest.fixture
def exact_sessions(monkeypatch):
    """For each session that a runner opens, whether it has exact sums. With VNNI, the answers wouldn't tell."""
    opened, real = [], ort_runner.open_session

    def recording(*arguments, exact_sums, **settings):
        opened.append(exact_sums)
        return real(*arguments, exact_sums=exact_sums, **settings)

    monkeypatch.setattr(ort_runner, "open_session", recording)
    return opened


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


@pytest.fixture
def tensorrt_is_listed(monkeypatch):
    installed = onnxruntime.get_available_providers()
    if TENSORRT in installed:
        pytest.skip("needs a build without TensorRT")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, *installed])


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_targets_provider_that_is_listed_and_does_not_work_gives_way_to_the_cpu(tmp_path, tensorrt_is_listed, caplog):
    model = onnx.load(path := dense(tmp_path / "m.onnx"))
    onnx.helper.set_model_props(model, stamp("tensorrt"))
    onnx.save(model, path)
    assert benchmark(path, ModelFile(path), runs=2).quantized.device == "CPU"
    assert "listed but doesn't work" in caplog.text
    with open_site("onnxruntime") as site:
        assert site.has_working("CPU")


@pytest.mark.parametrize(
    ("quantized", "options"), [(True, {"trt_int8_enable": "True", "trt_fp16_enable": "True"}), (False, {})]
)
def test_tensorrt_runs_in_int8_mode_for_qdq_files_alone(tmp_path, monkeypatch, tensorrt_is_listed, quantized, options):
    """Both here and on a host, whose requests go straight to its worker."""
    asked, real, far = [], onnxruntime.InferenceSession, worker.Worker()

    def session(model, settings, providers, **_):
        asked.extend(providers)
        opened = real(model, settings, providers=["CPUExecutionProvider"])
        opened.get_providers = lambda: [providers[0][0]]
        return opened

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    there = SimpleNamespace(machine=None, ask=lambda do, content, **request: far.load(request, content))
    with runtimes.load(convolution(tmp_path / "m.onnx", quantized), device="tensorrt") as here:
        host._Remote(there, 1, here, "tensorrt").compile(random_feed(here.inputs))
    assert asked == [(TENSORRT, options)] * 2


def test_a_wrong_input_is_named_with_its_shape(tmp_path):
    with (
        runtimes.load(dense(tmp_path / "m.onnx")) as runner,
        pytest.raises(CannotRun, match="on x of 1×5: Got invalid"),
    ):
        runner.run({"x": np.ones((1, 5), np.float32)})


@pytest.mark.parametrize("target", ["accelerator", "x86-vnni"])
def test_full_range_weights_do_not_saturate_even_where_layers_share_a_zero_point(tmp_path, target):
    graph = Graph()
    x = graph.DequantizeLinear(graph.input("x", [1, 16, 4, 4], "uint8"), scale(1), np.uint8(0))
    zero = graph.constant(np.int8(0))
    for weight in (127, 100):
        weights = graph.DequantizeLinear(np.full((16, 16, 1, 1), weight, np.int8), scale(1), zero)
        graph.output(graph.QuantizeLinear(graph.Conv(x, weights), scale(4096), np.uint8(0)))
    with runtimes.load(graph.save(tmp_path / "m.onnx", metadata=stamp(target))) as runner:
        answers = runner.run({"x": np.full((1, 16, 4, 4), 255, np.uint8)})
    assert [np.unique(answer).tolist() for answer in answers] == [[round(16 * w * 255 / 4096)] for w in (127, 100)]


@pytest.mark.parametrize(
    ("metadata", "given", "exact"),
    [
        (stamp("x86-vnni"), None, True),
        (stamp("portable"), None, False),
        (stamp("accelerator", engine="onnxruntime"), None, False),
        (stamp("x86-vnni", engine="onnxruntime"), None, False),
        ({KEY: Metadata().model_dump_json()}, None, False),
        ({KEY: "no JSON"}, None, False),
        ({}, None, False),
        ({}, target_named("accelerator"), True),
    ],
)
def test_only_a_file_made_for_exact_sums_is_scored_with_them(tmp_path, exact_sessions, metadata, given, exact):
    with runtimes.load(convolution(tmp_path / "m.onnx", quantized=True, metadata=metadata), target=given):
        assert exact_sessions[-1] == exact


@pytest.mark.parametrize("target", ["accelerator", "x86-vnni"])
def test_no_file_is_timed_or_profiled_with_exact_sums(tmp_path, exact_sessions, target):
    path = convolution(tmp_path / "m.onnx", quantized=True, metadata=stamp(target))
    benchmark(path, ModelFile(path), runs=1)
    bench([path], runs=1)
    assert set(exact_sessions) == {False}


@pytest.mark.parametrize(
    ("metadata", "cpu_class", "warns"),
    [
        (stamp("x86-vnni"), "x86-avx2", True),
        (stamp("x86-vnni"), "x86-vnni", False),
        (stamp("x86-vnni"), "arm-dotprod", False),
        (stamp("x86-vnni", engine="onnxruntime"), "x86-avx2", False),
        (stamp("portable"), "x86-avx2", False),
    ],
)
def test_a_vnni_file_warns_once_on_a_cpu_without_it(tmp_path, monkeypatch, caplog, metadata, cpu_class, warns):
    here = machine.fingerprint().model_copy(update={"cpu_class": cpu_class})
    monkeypatch.setattr(machine, "fingerprint", lambda: here)
    path = convolution(tmp_path / f"{tmp_path.name}.onnx", quantized=True, metadata=metadata)
    for _ in range(2):
        with runtimes.load(path) as runner:
            runner.run(random_feed(runner.inputs))
    assert caplog.text.count("quant.target=portable") == warns
