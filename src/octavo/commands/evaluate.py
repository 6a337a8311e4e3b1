"""`octavo evaluate`: one model's scores on a data set, by its labels or against a reference model."""

import csv
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from octavo import runtimes
from octavo.commands.destination import PREDICTIONS, check_destination
from octavo.commands.opening import Data, Model, Opener, open_predictor
from octavo.config.spec import Frozen, Labels
from octavo.core.caller import callers_state_kept
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.core.scratch import scratch_folder
from octavo.core.tables import inert
from octavo.datasets.splits import scoring_part
from octavo.gate.baseline import CAUSES, ONE_ANSWER, is_near_chance
from octavo.measure.evaluation import Totals, accumulate
from octavo.measure.label_check import PROBES
from octavo.measure.labels import Prepared, prepare
from octavo.measure.predictor import Answered, Predictor
from octavo.metrics import own_metric
from octavo.models.resolve import Resolved, resolve

log = logging.getLogger(__name__)

# What a reference takes over from the model's -S. The others describe one file alone.
SHARED_KEYS = ("task", "decode", "preprocess", "classes", "labels")


class Evaluated(Frozen):
    """`intervals` holds each metric's 95% interval. `per_class` is top-1 or mAP, and `per_output` is dB."""

    samples: int
    metrics: dict[str, float]
    per_class: dict[str, float]
    per_output: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    skipped: int


@callers_state_kept()
def evaluate(
    model: Model,
    data: Data | None,
    *,
    reference: Model | None = None,
    runtime: str | None = None,
    limit: int | None = None,
    predictions: str | Path | None = None,
    overrides: Sequence[str] = (),
    metric: own_metric.Function | None = None,
) -> Evaluated:
    """Scores a model by the labels of `data`, against a `reference` model, or both; `limit` takes a seeded sample.

    `runtime` runs the model, and is by default the usual one for its kind of file. The reference always runs on its
    usual one, so that two runtimes can be compared.
    The models, `data` and `metric` may be Python objects, as for `quantize`.
    """
    predictions = Path(predictions) if predictions else None
    if runtime:
        runtimes.runtime_named(runtime := runtime.lower())
    if limit is not None and limit < 1:
        raise OctavoError(f"--limit: expected 1 or more, received {limit}.")
    with ExitStack() as stack:
        given = Opener(stack.enter_context(scratch_folder()), data, overrides)
        open_model = partial(given.model, most=limit)
        if reference is None:
            resolved, second = open_model(given.as_source(model), overrides), None
        else:
            resolved, second = _resolve_pair(given.as_source(model), given.as_source(reference), overrides, open_model)
        metric = metric or own_metric.load(resolved.spec.metric, resolved.base)
        if predictions:
            named = [*resolved.files, *(second.files if second else ())]
            check_destination(predictions, PREDICTIONS, [model, data, reference, *named])
        # A model of images is checked before any is looked for. One of arrays needs them for that.
        arrays = scoring_part(given.data(resolved)) if resolved.example else None
        other = stack.enter_context(open_predictor(second, data=arrays)) if second else None
        predictor = stack.enter_context(open_predictor(resolved, runtime, arrays))
        probes = min(max(limit or PROBES, PROBES // 4), PROBES)
        whole = prepare(arrays or scoring_part(given.data(resolved)), predictor, not second, probes)
        if not whole.labelled and not second and not metric:
            takes_labels = bool(predictor.task.scoring.with_labels)
            lack = f"{whole.dataset.source} has no labels for" if takes_labels else "there are no labels for"
            raise OctavoError(
                f"nothing to score against: {lack} the task {resolved.spec.task}. Add --reference MODEL to score how "
                f"close the answers stay to that model's{', or give labelled data' if takes_labels else ''}."
            )
        images = whole.dataset.shuffled().first(limit) if limit else whole.dataset
        chosen = Prepared(images, whole.labelled, whole.classes)
        each = stack.enter_context(_table(predictions, chosen, predictor)) if predictions else None
        totals = accumulate(chosen, predictor, other, each=each, metric=metric)
    _warn_of_baseline(totals, predictor, second or resolved, of_reference=second is not None)
    found = totals.scores(chosen.classes)
    metrics = dict(found.metrics)
    if (substitutes := predictor.task.scoring.substitutes) and second and not chosen.labelled:
        log.info("There are no labels, so %s are against the reference's answers.", " and ".join(substitutes))
        metrics = {name: metrics[source] for name, source in substitutes.items()} | metrics
    return Evaluated(
        samples=totals.samples,
        metrics={name: estimate.value for name, estimate in metrics.items()},
        per_class=found.per_class,
        per_output=found.per_output,
        intervals={name: (estimate.low, estimate.high) for name, estimate in metrics.items()},
        skipped=len(images) - totals.samples,
    )


def _warn_of_baseline(totals: Totals, model: Predictor, baseline: Resolved, of_reference: bool) -> None:
    """As the gate would, of the reference or else of the model itself."""
    scores = totals.statistics(of_reference)
    metric = next((each for each in model.task.scoring.with_labels if each.name in scores), None)
    if metric and is_near_chance(model.spec, metric, score := scores[metric.name].estimate(), model.class_count):
        doubt = "The file is ruined, or its baseline" if baseline.quantized else "The baseline"
        bound = "near chance" if model.spec.gate.min_float is None else "which misses gate.min_float"
        found = f"the {metric.words} of {baseline.name} is {metric.show(score.value)}, {bound}"
        log.warning("%s looks wrong: %s. %s", doubt, found, CAUSES)
    elif not metric and totals.model.reference_gives_one_answer():
        log.warning("%s", ONE_ANSWER)


def _resolve_pair(
    model: str, reference: str, overrides: Sequence[str], open_model: Callable[[str, Sequence[str]], Resolved]
) -> tuple[Resolved, Resolved]:
    """A bare file, which says nothing of itself, is taken to be read and fed as the other model is.

    Of two bare files, a quantized one follows the reference, since its own values may be ruined.
    """
    bare, bare_reference = _if_bare(model), _if_bare(reference)
    keys = (*SHARED_KEYS, "anchors", "reading") if bare_reference else SHARED_KEYS
    shared = [text for text in overrides if re.split("[.=]", text.strip().lstrip("+"))[0] in keys]
    if bare and (bare.quantized or not bare_reference):
        second = open_model(reference, shared)
        first = open_model(model, [*_described_by(second, bare), *overrides])
    else:
        first = open_model(model, overrides)
        if bare_reference:
            shared = _described_by(first, bare_reference) + [text for text in shared if text.startswith("reading")]
        second = open_model(reference, shared)
    if first.spec.task != second.spec.task:
        raise OctavoError(
            f"--reference: expected a model with the task {first.spec.task}, received one with {second.spec.task}."
        )
    # No file stores the keys of `labels`, since they belong to a data set. The reference's spec may have them.
    if first.spec.labels == Labels() and first.spec.classes == second.spec.classes:
        first = replace(first, spec=first.spec.model_copy(update={"labels": second.spec.labels}))
    return first, second


def _if_bare(model: str) -> Resolved | None:
    found = resolve(model, images=False) if model.lower().endswith((".onnx", ".tflite")) else None
    return found if found and found.metadata is None else None


def _described_by(model: Resolved, other: Resolved) -> list[str]:
    """Overrides for `other`. A float model and a quantized one with the same outputs also share their reading."""
    settings = model.spec.model_dump(include={*SHARED_KEYS, "anchors"}, exclude_none=True)
    if model.quantized != other.quantized and model.outputs == other.outputs:
        settings["reading"] = model.spec.reading.model_dump(exclude_defaults=True)
    place, _, function = (model.spec.decode or "").rpartition(":")
    if place and (file := model.base / f"{place.removesuffix('.py')}.py").is_file():
        settings["decode"] = f"{file.absolute()}:{function}"
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]


@contextmanager
def _table(path: Path, data: Prepared, model: Predictor) -> Iterator[Callable[[Answered], None]]:
    """Writes a row for each image, box, point or output as it goes by."""
    display = model.task.display
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", *display.columns])

        def write(found: Answered) -> None:
            prediction = display.explain(found.answer, found.sample, data.classes)
            label = display.label_in_words(found.sample.record, data.classes) if data.labelled else None
            rows = display.rows(prediction, label)
            writer.writerows(map(inert, (found.sample.name, *row)) for row in rows or [[""] * len(display.columns)])

        yield write
