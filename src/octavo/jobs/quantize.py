"""The quantize stage: a float file, images and their statistics to a quantized file that describes itself."""

from functools import partial
from pathlib import Path

from octavo.config.spec import Spec
from octavo.core import files
from octavo.datasets.dataset import Dataset
from octavo.graph import metadata
from octavo.jobs.calibrate import model_inputs
from octavo.measure.labels import prepare, shown_classes
from octavo.measure.predictor import Predictor
from octavo.measure.result import Quantization, Trial
from octavo.metrics import own_metric
from octavo.quantizer import engines
from octavo.quantizer.backends import backend_of
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.search import search
from octavo.targets import target_of

METRIC_UNUSED = (
    "The search went by the task's limits, not by your metric, since only one of the calibration and the evaluation "
    "images have labels."
)


def quantize(
    model: Path,
    spec: Spec,
    images: Dataset,
    statistics: Path,
    out: Path,
    base: Path,
    metric: own_metric.Function | None = None,
    scored: Dataset | None = None,
) -> Quantization:
    """Quantizes the prepared float file `model` by the spec's recipe. `base` is where its own decoder lies.

    `quant.machine` must be a path that holds from here; see `located`. A search follows the user's `metric`, by which
    the gate will judge the file on the `scored` images.
    """
    feeds, found, trials = model_inputs(model, spec, images), Statistics.load(statistics), tuple[Trial, ...]()
    source = metadata.read(model)
    hashes = (source.hashes if source else {}) | {"float": files.sha256(model)}
    if spec.quant.mode == "static" or spec.quant.max_error is not None:
        hashes["calibration"] = images.digest(labels=False)
    target = target_of(spec.quant)
    recipe = target.recipe(spec.quant)
    asked = spec.quant.model_dump(exclude_defaults=True)
    overruled = [f"quant.{key}={str(value).lower()}" for key, value in recipe if key in asked and value != asked[key]]
    if recipe.machine:  # by its content, since the file holds no path
        recipe = recipe.model_copy(update={"machine": f"sha256:{files.sha256(Path(recipe.machine))}"})
    described = spec
    if recipe.output == "answers" and not spec.classes:
        described = spec.model_copy(update={"classes": _customary_classes(model, spec, images, base)})
    stamp = partial(backend_of(target).stamp, metadata=metadata.Metadata.of(described, recipe, hashes))
    metric = metric if spec.quant.search and not images.stand_in else None
    unused = [METRIC_UNUSED] if metric and scored and not _labelled_alike(model, spec, base, images, scored) else []
    if spec.quant.searches:
        quantized, trials = search(model, spec, images, feeds, found, base, stamp, None if unused else metric)
    else:
        quantized = engines.quantize(model, feeds, found, spec)
    files.write(out, stamp(quantized.content))
    notes = (*quantized.notes, *([f"A file for {target.name} always has {', '.join(overruled)}."] if overruled else ()))
    return Quantization(layers=quantized.layers, notes=(*notes, *unused), trials=trials)


def _labelled_alike(model: Path, spec: Spec, base: Path, *sets: Dataset) -> bool:
    """A metric that is written for labels can't take the float model's outputs as its target, nor the reverse."""
    with Predictor(model, spec, base, data=sets[0]) as predictor:
        prepared = (prepare(images, predictor, probes=0).dataset for images in sets)
        return len({own_metric.labels_of(predictor.sample(each, each.samples[0])) is None for each in prepared}) == 1


def _customary_classes(model: Path, spec: Spec, images: Dataset, base: Path) -> tuple[str, ...] | None:
    """Finished answers no longer show how many classes there are, which is what their usual names follow from."""
    with Predictor(model, spec, base, data=images) as predictor:
        return (shown_classes(predictor) if predictor.task.needs_image else ()) or None
