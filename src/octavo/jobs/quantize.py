"""The quantize stage: a float file, images and their statistics to a quantized file that describes itself."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from octavo.config.spec import Spec
from octavo.config.stored import Stored
from octavo.core import files
from octavo.datasets.dataset import Dataset
from octavo.graph import metadata
from octavo.jobs.calibrate import model_inputs
from octavo.measure.evaluation import Prepared, tally
from octavo.measure.layers import Layer
from octavo.measure.predictor import Predictor
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.engines import engine_of


class Quantization(Stored):
    """What the quantizer tells beside the file. `notes` say what stayed in float or was left out, and why."""

    version: int = 2
    layers: tuple[Layer, ...]
    notes: tuple[str, ...] = ()


def quantize(model: Path, spec: Spec, images: Dataset, statistics: Path, out: Path, base: Path) -> Quantization:
    """Quantizes the prepared float file `model` by the spec's recipe. `base` is where its own decoder lies."""
    feeds, keeps_budget = model_inputs(model, spec, images), partial(_keeps_budget, model, spec, images, base)
    quantized = engine_of(spec.quant).quantize(model, feeds, Statistics.load(statistics), spec, keeps_budget)
    source = metadata.read(model)
    hashes = (source.hashes if source else {}) | {"float": files.sha256(model)}
    if spec.quant.mode == "static" or spec.quant.max_error is not None:
        hashes["calibration"] = images.digest(labels=False)
    metadata.stamp(quantized.model, metadata.Metadata.of(spec, spec.quant, hashes))
    files.write(out, quantized.model.SerializeToString(deterministic=True))
    return Quantization(layers=quantized.layers, notes=quantized.notes)


def _keeps_budget(
    model: Path, spec: Spec, images: Dataset, base: Path, candidate: Path, indices: Sequence[int]
) -> bool:
    """Whether a candidate stays within `quant.max_error` of the float model on some calibration images."""
    chosen = Prepared(images.holding(images.samples[index] for index in indices), labelled=False, classes=())
    with (
        Predictor(model, spec, base, data=images) as reference,
        Predictor(candidate, spec, base, recipe=spec.quant, data=images) as tried,
    ):
        error = tried.task.budget_error(tally(chosen, tried, reference, description=None).model.statistics())
    budget = spec.quant.max_error or 0
    return error >= budget if tried.task.budget_is_floor else error <= budget
