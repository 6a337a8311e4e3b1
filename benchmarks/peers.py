"""NNCF, and OpenVINO as a runtime for its files. Both come with the `benchmarks` extra."""

from pathlib import Path

import numpy as np
import onnx

from benchmarks.cases import Case
from octavo import runtimes
from octavo.jobs.calibrate import model_inputs
from octavo.runtimes.base import Options

runtimes.RUNTIMES["openvino"] = __name__


def nncf_file(case: Case, runtime: str) -> Path:
    """With NNCF's default settings, from the form of the model that it makes most of for that runtime."""
    import nncf
    import openvino

    out = case.folder / ("nncf.xml" if runtime == "openvino" else "nncf.onnx")
    if not out.exists():
        images = model_inputs(case.reference, case.spec, case.sets.calibration)
        data = nncf.Dataset(images, lambda image: {images.port.name: image})
        if runtime == "openvino":
            model = nncf.quantize(openvino.Core().read_model(case.reference), data, subset_size=len(images))
            openvino.save_model(model, out, compress_to_fp16=False)
        else:
            preset = nncf.QuantizationPreset.MIXED  # unsigned activations, which ONNX Runtime's kernels need
            onnx.save(nncf.quantize(onnx.load(case.reference), data, subset_size=len(images), preset=preset), out)
    return out


class OpenVino(runtimes.Runner):
    runtime, device = "openvino", "CPU"

    def __init__(self, path: Path, options: Options) -> None:
        import openvino

        self.path, self.threads, self._core = path, options.threads or 1, openvino.Core()
        self._model, self._requests = self._core.read_model(path), {}
        self.inputs, self.outputs = (tuple(map(_port, ports)) for ports in (self._model.inputs, self._model.outputs))

    def run(self, feed):
        """Compiled for the feed's exact shapes, which is OpenVINO's fastest way."""
        shapes = tuple(x.shape for x in feed.values())
        if shapes not in self._requests:
            self._model.reshape({name: x.shape for name, x in feed.items()})
            settings = {"INFERENCE_NUM_THREADS": self.threads, "INFERENCE_PRECISION_HINT": "f32"}
            compiled = self._core.compile_model(self._model, "CPU", settings | {"ENABLE_CPU_PINNING": False})
            self._requests[shapes] = compiled.create_infer_request()
        return list(self._requests[shapes].infer(feed, share_inputs=True).to_tuple())

    def close(self) -> None:
        self._requests.clear()


def _port(port) -> runtimes.Port:
    shape = tuple(size.get_length() if size.is_static else None for size in port.get_partial_shape())
    return runtimes.Port(port.get_any_name(), np.dtype(port.get_element_type().to_dtype()), shape)


RUNTIME = runtimes.Runtime(name=OpenVino.runtime, title="OpenVINO", libraries=("openvino",), load=OpenVino)
