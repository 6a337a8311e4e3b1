"""What the quantizer makes of each reference model. `make references` rewrites the committed figures."""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from scipy.special import logit

from octavo.config.spec import Spec
from octavo.datasets.layouts import open_dataset
from octavo.graph.exact.trace import session
from octavo.jobs.calibrate import model_inputs
from octavo.jobs.export import prepared
from octavo.models.resolve import resolve
from octavo.quantizer import engines
from tests.quantizer.nets import as_feeds, decibels, run_engine
from tests.references.nets import NETS, seeded

FIGURES = Path(__file__).with_name("figures.json")
SHARED = Path(__file__).resolve().parents[3] / "shared"
# Each real model's images, and how many calibrate it. As many others score it.
REAL = {
    "mobilenetv1": ("imagenet-train256", 32),
    "mcunet": ("imagenet-train256", 16),
    "squeezenet": ("imagenet-train256", 16),
    "mobilenetv2": ("imagenet-train256", 16),
    "resnet50": ("imagenet-train256", 32),
    "face_landmarks": ("faces200", 16),
    "yolox_nano": ("coco256/images/train2017", 8),
    "yolov5n": ("coco256/images/train2017", 4),
    "yolov8n": ("coco256/images/train2017", 4),
}
LARGE = {"resnet50": "hf://timm/resnet50.a1_in1k"}  # from the model hub, and measured per channel only
# The models that are also measured on targets whose files are QDQ.
QDQ = ("arm64", "openvino", "tensorrt", "accelerator")
TARGETS = {"resnet": QDQ, "efficientnet": QDQ, "mobilenetv1": ("accelerator",), "mobilenetv2": ("accelerator",)}


def measure(name, folder):
    """The figures of the per-channel and the per-tensor file, and of those for its other targets."""
    path, spec, images = real_model(name) if name in REAL else _small(name, folder)
    calibration, scoring = images[: len(images) // 2], images[len(images) // 2 :]
    expected = _answers(onnx.load(path), scoring)
    recipes = {"per_channel": {}} | ({} if name in LARGE else {"per_tensor": {"per_channel": False}})
    figures, statistics = {}, {}
    for label, recipe in (recipes | {target: {"target": target} for target in TARGETS.get(name, ())}).items():
        own = spec.model_copy(update={"quant": spec.quant.model_copy(update=recipe)})
        if (target := own.quant.target) not in statistics:
            statistics[target] = engines.calibrate(path, calibration, own)
        result = run_engine(path, calibration, own, statistics[target])
        pairs = zip(expected, _answers(result.model, scoring), strict=True)
        figures[label] = {
            "db": [round(float(decibels(*pair)), 2) for pair in pairs],
            "integer_layers": sum(layer.quantized for layer in result.layers),
            "operators": _operators(result.model, folder),
        }
    return figures


def _small(name, folder):
    net, model = seeded(name)
    onnx.save(model, path := folder / "net.onnx")
    return path, Spec(source="net.onnx", task="generic"), as_feeds(net.images(96))


def real_model(name, more_images=0):
    data, count = REAL[name]
    return shared_model(name, data, 2 * count + more_images)


def shared_model(name, data, count):
    resolved = resolve(SHARED / "specs" / f"{name}.yaml")
    path, images = prepared(resolved), open_dataset(str(SHARED / "data" / data), Path()).first(count)
    return path, resolved.spec, list(model_inputs(path, resolved.spec, images))


def _answers(model, feeds):
    """Each output over all the images. A detector's table is parted, or its boxes would hide its scores."""
    runner, parts = session(model, exact_sums=True), []
    for output in map(np.concatenate, zip(*(runner.run(None, feed) for feed in feeds), strict=True)):
        is_table = output.ndim == 3 and max(output.shape[1:]) > 1000
        parts += np.split(output, [4], axis=1 + np.argmin(output.shape[1:])) if is_table else [output]
    return list(map(_as_logits, parts))


def _as_logits(part):
    """Among probabilities, a few close calls would decide the figure, and it would jump with the last bit."""
    rows = part.reshape(len(part), -1).astype(float)
    if rows.min() < 0 or rows.max() > 1:
        return part
    if np.allclose(rows.sum(axis=1), 1, atol=1e-3):
        logits = np.log(rows + 1e-30)
        return logits - logits.mean(axis=1, keepdims=True)
    return logit(rows.clip(1e-5, 1 - 1e-5))


def _operators(model, folder):
    """At this level of optimization the runtime's graph is the same on every x86 CPU."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path := folder / "optimized.onnx"), 3
    ort.InferenceSession(model.SerializeToString(), options)
    return dict(sorted(Counter(node.op_type for node in onnx.load(path).graph.node).items()))


def rewrite(names):
    """Without the real models, their figures stay as they are."""
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    for name in names or [*NETS, *(REAL if SHARED.is_dir() else ())]:
        with tempfile.TemporaryDirectory() as folder:
            figures[name] = measure(name, Path(folder))
    FIGURES.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    rewrite(sys.argv[1:])
