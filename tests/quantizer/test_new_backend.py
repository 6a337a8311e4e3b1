"""A back end, a target and a runtime for a file that isn't ONNX, all in this module. Nothing else has to know them."""

import base64
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import octavo
from octavo import runtimes, targets
from octavo.core.files import sha256
from octavo.graph.metadata import Metadata
from octavo.pipeline.stages import publish
from octavo.quantizer.backends import BACKENDS
from octavo.quantizer.backends.base import Backend
from octavo.runtimes.base import Port, Runner, Runtime
from octavo.targets.base import NEUTRAL_REWRITES, Target
from tests.pipeline.projects import NET, Project, write_classifier, write_digits


class ToyBackend(Backend):
    """Writes a chain of layers as JSON: each one's integer weights, and how it rounds its input."""

    def write(self, network):
        ports = [[x.name, [n if isinstance(n, int) else None for n in x.shape]] for x in self._ends(network)]
        layers = [self._layer(network, step) for step in network.steps if step.layer]
        return json.dumps({"ports": ports, "layers": layers, "metadata": None}).encode()

    def stamp(self, content, metadata):
        return json.dumps(json.loads(content) | {"metadata": metadata.model_dump(mode="json")}).encode()

    def read(self, content, name):
        stamped = json.loads(content)["metadata"]
        return stamped and Metadata(**stamped)

    def _ends(self, network):
        return network.model.graph.inputs[0], network.model.graph.outputs[0]

    def _layer(self, network, step):
        weights, source, window = network.weights[step], network.params[step.layer.source], step.layer.window
        return {
            "window": window and [window.kernel[0], window.strides[0], window.pads[0]],
            "input": [source.scale, source.zero, source.format.top],
            "integers": base64.b64encode(weights.integers.astype(np.int8).tobytes()).decode(),
            "scales": np.ravel(weights.scales).tolist(),
            "bias": np.ravel(weights.bias).tolist(),
            "bounds": step.bounds,
        }


class ToyRunner(Runner):
    runtime, device, threads = "toy", "CPU", 1

    def __init__(self, path):
        self.path, content = path, json.loads(path.read_bytes())
        self.inputs, self.outputs = ((Port(name, np.dtype("f4"), tuple(shape)),) for name, shape in content["ports"])
        self.layers = content["layers"]

    def run(self, feed):
        (x,) = feed.values()
        for layer in self.layers:
            scale, zero, top = layer["input"]
            x = np.rint(x / scale).clip(-zero, top - zero)
            if layer["window"]:
                side, stride, pad = layer["window"]
                x = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), (side, side), (2, 3))
                x = x[:, :, ::stride, ::stride].transpose(0, 2, 3, 4, 5, 1)
            integers = np.frombuffer(base64.b64decode(layer["integers"]), np.int8).reshape(len(layer["bias"]), -1)
            sums = x.reshape(*x.shape[: 3 if layer["window"] else 1], -1) @ integers.T
            x = np.moveaxis(np.clip(sums * scale * layer["scales"] + layer["bias"], *layer["bounds"]), -1, 1)
        return [x.astype(np.float32)]

    def close(self):
        pass


def load(path, options):
    """The float baseline is an ONNX file, which ONNX Runtime runs for it."""
    return ToyRunner(path) if path.suffix == ".toy" else runtimes.runtime_named("onnxruntime").load(path, options)


TOY = Target("toy", NEUTRAL_REWRITES, cpu=None, backend="toy", suffix=".toy", runtime="toy", exact_sums=True)
RUNTIME = Runtime(name="toy", title="Toy", libraries=("numpy",), load=load)
SETTINGS = ["task=classify", "preprocess.resize=stretch", "preprocess.interpolation=nearest", "quant.target=toy"]
LIMITS = ["gate.min_speedup=0", "gate.max_drop=10"]


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    monkeypatch.setitem(BACKENDS, "toy", ToyBackend())
    monkeypatch.setitem(targets.TARGETS, "toy", TOY)
    monkeypatch.setitem(runtimes.RUNTIMES, "toy", "toy_runtime")
    monkeypatch.setitem(sys.modules, "toy_runtime", SimpleNamespace(RUNTIME=RUNTIME))
    monkeypatch.chdir(tmp_path)


def test_its_file_is_quantized_scored_gated_registered_and_pulled(tmp_path):
    write_digits(tmp_path / "digits")
    write_classifier(tmp_path / "net.onnx")

    def quantize(out, *more):
        return octavo.quantize("net.onnx", "digits", out, register="net", overrides=[*SETTINGS, *LIMITS, *more])

    with pytest.raises(octavo.OctavoError, match=r'Use "out\.toy"'):
        quantize("out.onnx")
    result = quantize("out.toy")
    assert result.verdict.eligible and result.evaluation.runtime == "toy" and not result.notes[1:]
    assert result.score.value > 85 and result.evaluation.quantized.metrics["sqnr_db"].value > 25
    assert result.size_ratio < 0.45

    # A second file meets the champion, which is fetched, scored and timed again.
    (tmp_path / "digits/0/0.png").unlink()
    quantize("second.toy", "quant.samples=20")
    pulled = octavo.pull("net/1", "pulled.toy")
    assert (pulled.target, sha256(pulled.path)) == ("toy", sha256(tmp_path / "out.toy"))
    with pytest.raises(octavo.OctavoError, match=r'Use "pulled\.toy"'):
        octavo.pull("net", "pulled.onnx")
    assert quantize("third.toy", "gate.max_size=0.1").verdict.status == "fail"


def test_the_pipeline_carries_its_file_too(tmp_path, capsys):
    project = Project.with_net(tmp_path, runtimes=["toy"], models={"net": NET | {"quant": {"target": "toy"}}})
    project.run_stages()
    publish.run(project.workspace)
    assert "octavo pull net -o net.int8.toy" in capsys.readouterr().out
    assert octavo.pull("net", "net.toy").sha256 == sha256(tmp_path / "models/built/net/quantize/model.toy")
