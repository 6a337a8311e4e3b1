"""The quantize stage: a float file, images and their statistics to a quantized file that describes itself."""

from functools import partial
from pathlib import Path

from octavo.config.spec import Spec
from octavo.core import files
from octavo.datasets.dataset import Dataset
from octavo.graph import metadata
from octavo.jobs.calibrate import model_inputs
from octavo.measure.labels import shown_classes
from octavo.measure.predictor import Predictor
from octavo.measure.result import Quantization, Trial
from octavo.quantizer import engines
from octavo.quantizer.backends import backend_of
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.search import search
from octavo.targets import target_of


def quantize(model: Path, spec: Spec, images: Dataset, statistics: Path, out: Path, base: Path) -> Quantization:
    """Quantizes the prepared float file `model` by the spec's recipe. `base` is where its own decoder lies.

    `quant.machine` must be a path that holds from here; see `located`.
    """
    feeds, found, trials = model_inputs(model, spec, images), Statistics.load(statistics), tuple[Trial, ...]()
    source = metadata.read(model)
    hashes = (source.hashes if source else {}) | {"float": files.sha256(model)}
    if spec.quant.mode == "static" or spec.quant.max_error is not None:
        hashes["calibration"] = images.digest(labels=False)
    target = target_of(spec.quant)
    recipe = target.recipe(spec.quant)
    overruled = [f"quant.{key}={str(value).lower()}" for key, value in recipe if value != getattr(spec.quant, key)]
    if recipe.machine:  # by its content, since the file holds no path
        recipe = recipe.model_copy(update={"machine": f"sha256:{files.sha256(Path(recipe.machine))}"})
    described = spec
    if recipe.output == "answers" and not spec.classes:
        described = spec.model_copy(update={"classes": _customary_classes(model, spec, images, base)})
    stamp = partial(backend_of(target).stamp, metadata=metadata.Metadata.of(described, recipe, hashes))
    if spec.quant.search or spec.quant.max_error is not None:
        quantized, trials = search(model, spec, images, feeds, found, base, stamp)
    else:
        quantized = engines.quantize(model, feeds, found, spec)
    files.write(out, stamp(quantized.content))
    notes = (*quantized.notes, *([f"A file for {target.name} always has {', '.join(overruled)}."] if overruled else ()))
    return Quantization(layers=quantized.layers, notes=notes, trials=trials)


def _customary_classes(model: Path, spec: Spec, images: Dataset, base: Path) -> tuple[str, ...] | None:
    """Finished answers no longer show how many classes there are, which is what their usual names follow from."""
    with Predictor(model, spec, base, data=images) as predictor:
        return (shown_classes(predictor) if predictor.task.needs_image else ()) or None
