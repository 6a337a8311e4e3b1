"""ONNX Runtime's own quantizer with its default settings: the baseline that Octavo's engine is measured against."""

import contextlib
import io
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import calibrate as calibrators

from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.core.parallel import cores
from octavo.core.progress import track
from octavo.core.scratch import scratch_folder
from octavo.graph import load, metadata, select, walk
from octavo.quantizer.network.feeds import Feeds
from octavo.runtimes.ort.errors import reason
from octavo.runtimes.ort.session import open_session

Ranges = dict[str, tuple[float, float]]

_TYPES = {"uint8": quantization.QuantType.QUInt8, "int8": quantization.QuantType.QInt8}
_BINS = {"percentile": 2048, "entropy": 128}  # its defaults


def calibrate(model: Path, feeds: Feeds, quant: Quant) -> Ranges:
    """The ranges that its calibrators find when they hold every activation at once, in the memory of one image.

    A first pass finds each tensor's extremes, which fix the bins that a second pass counts into.
    """
    if quant.mode == "dynamic":
        return {}
    activations = _Activations(model, feeds)
    ranges = dict.fromkeys(activations.names, (np.inf, -np.inf))
    least = dict.fromkeys(activations.names, np.inf)
    for index, name, values in activations.stream("Calibrating"):
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise OctavoError(
                f'the tensor "{name}" holds NaN or Inf on calibration image {feeds.describe(index)}. Check the '
                'preprocessing, or cut before that tensor with "outputs:".'
            )
        ranges[name] = (min(ranges[name][0], low), max(ranges[name][1], high))
        if quant.calibration == "percentile":
            least[name] = min(least[name], float(np.abs(values).min()))
    seen = {name: bounds for name, bounds in ranges.items() if bounds[0] <= bounds[1]}
    found = _from_histograms(activations, seen, least, quant.calibration) if quant.calibration in _BINS else seen
    return dict.fromkeys(ranges, (0.0, 0.0)) | found  # behind an NMS, a tensor may have been empty every time


def quantize(model: Path, ranges: Mapping[str, tuple[float, float]], quant: Quant) -> onnx.ModelProto:
    """Static mode writes QDQ. `quant.target` is ignored."""
    graph = load.load(model)
    options = {
        "per_channel": quant.per_channel,
        "weight_type": _TYPES[quant.weights],
        "nodes_to_exclude": sorted(select.excluded(graph, quant.exclude) | _feeding_bodies(graph)),
    }
    with scratch_folder() as scratch, _hushed():
        # A copy, since it writes a file of its own beside the one that it reads.
        source, out, table = (scratch / name for name in ("float.onnx", "int8.onnx", "ranges.json"))
        source.write_bytes(model.read_bytes())
        try:
            if quant.mode == "dynamic":
                quantization.quantize_dynamic(source, out, **options)
            else:
                bounds = {name: tuple(np.array(end, np.float32) for end in pair) for name, pair in ranges.items()}
                calibrators.save_tensors_data(
                    calibrators.TensorsData(calibrators.CalibrationMethod.MinMax, bounds), table
                )
                activations = _TYPES[quant.activations]
                quantization.quantize_static(
                    source, out, activation_type=activations, calibration_cache_path=table, **options
                )
        except (ValueError, RuntimeError, AssertionError, TypeError, KeyError) as error:
            raise OctavoError(
                f"ONNX Runtime's quantizer failed on this model: {reason(error)}. "
                "Keep that node in float with quant.exclude, or use quant.engine=octavo."
            ) from error
        quantized = onnx.load(out)
    kept = {key: value for key, value in metadata.properties(quantized).items() if key in graph.metadata_props}
    onnx.helper.set_model_props(quantized, kept)
    return quantized


def _feeding_bodies(model: ir.Model) -> set[str]:
    """It drops a Relu or Clip whose work the next quantization does, but an If or Loop would still read from before."""
    captured = {value for node in model.graph for value in walk.reads(node)[sum(v is not None for v in node.inputs) :]}
    return {str(node.name) for node in model.graph if node.op_type in ("Relu", "Clip") and node.outputs[0] in captured}


class _Activations:
    """Every float tensor of the main graph, one image at a time."""

    def __init__(self, model: Path, feeds: Feeds) -> None:
        self.feeds = feeds
        proto = onnx.shape_inference.infer_shapes(load.read(model))
        graph, weights = proto.graph, {tensor.name for tensor in proto.graph.initializer}
        floats = {
            value.name: value
            for value in (*graph.input, *graph.value_info, *graph.output)
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and value.name not in weights
        }
        outputs = {value.name for value in graph.output}
        graph.output.extend(value for name, value in floats.items() if name not in outputs)
        no_spinning = {"session.intra_op.allow_spinning": "0"}
        self.session = open_session(proto.SerializeToString(), threads=cores(), optimize=False, config=no_spinning)
        self.names = list(floats)

    def stream(self, description: str) -> Iterator[tuple[int, str, NDArray[np.float32]]]:
        for index in track(range(len(self.feeds)), description):
            results = self.session.run(self.names, dict(self.feeds[index]))
            yield from ((index, name, values) for name, values in zip(self.names, results, strict=True) if values.size)


def _from_histograms(activations: _Activations, extremes: Ranges, least: dict[str, float], method: str) -> Ranges:
    """Its percentile method counts magnitudes from the `least` up; its entropy method, values around zero."""
    magnitudes, bins = method == "percentile", _BINS[method]
    reach = {name: np.float32(max(-low, high)) for name, (low, high) in extremes.items()}
    counts = {name: np.zeros(bins, np.int64) for name in extremes}
    edges = {}
    for _, name, values in activations.stream("Counting"):
        span: Any = (np.float32(least[name]) if magnitudes else -reach[name], reach[name])
        more, edges[name] = np.histogram(np.abs(values) if magnitudes else values, bins, span)
        counts[name] += more
    collector = calibrators.HistogramCollector(method, magnitudes, bins, 128, 99.999, "same")
    collector.histogram_dict = {
        name: (counts[name], edges[name].astype(np.float32), np.float32(low), np.float32(high), reach[name])
        for name, (low, high) in extremes.items()
    }
    with _hushed():
        return {
            name: (float(low), float(high)) for name, (low, high, *_) in collector.compute_collection_result().items()
        }


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """It prints to stdout, and logs advice through the root logger, to which that would add a handler."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)
