"""Scores a model on a stream of samples: against their labels, against a reference model, or both."""

import base64
import heapq
import io
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets.classes import UnrelatedLabels, align, readable
from octavo.datasets.dataset import Dataset, Record
from octavo.measure.predictor import Answered, Predictor, stream
from octavo.measure.result import Evaluation, Example, NotFinite, Scores
from octavo.tasks.base import Tally, class_name

log = logging.getLogger(__name__)

EXAMPLES = 8
THUMBNAIL = 288


@dataclass(frozen=True)
class Prepared:
    """Images whose labels, if `labelled`, are the model's class numbers. `classes` are names to show."""

    dataset: Dataset
    labelled: bool
    classes: tuple[str, ...]

    def unlabelled(self) -> "Prepared":
        return Prepared(self.dataset, False, self.classes)


@dataclass(frozen=True)
class Tallies:
    """`changed` holds the images whose answers moved most, worst first."""

    samples: int
    model: Tally[Any]
    reference: Tally[Any]
    changed: list[tuple[float, Record]]
    not_finite: NotFinite | None


def shown_classes(model: Predictor) -> tuple[str, ...]:
    """Its own class names, or else the customary ones for its number of classes."""
    return readable(model.classes or model.task.customary_classes(model.class_count or 0))


def prepare(dataset: Dataset, model: Predictor, need_labels: bool = False) -> Prepared:
    """Fits a data set's labels to a model. Unless they are needed, folders that are no classes are just folders."""
    unlabelled = Prepared(dataset, False, shown_classes(model))
    labels = {sample.label for sample in dataset.samples if model.task.has_label(sample)}
    if model.task.with_labels and dataset.listing.fault and len(labels) < 2:
        raise OctavoError(dataset.listing.fault)
    if not labels:
        return unlabelled
    try:
        aligned = align(dataset, model.classes, model.class_count)
    except UnrelatedLabels as error:
        if need_labels:
            raise
        log.warning("Scoring without labels. %s", error)
        return replace(unlabelled, dataset=dataset.holding(replace(sample, label=None) for sample in dataset.samples))
    return Prepared(aligned, True, readable(aligned.classes))


def tally(
    data: Prepared,
    model: Predictor,
    reference: Predictor | None = None,
    *,
    description: str | None = "Scoring",
    each: Callable[[Answered], None] | None = None,
) -> Tallies:
    """One pass over the samples. `each` sees every answer of the model."""
    predictors = [model, reference] if reference else [model]
    tallies = model.task.tally(), model.task.tally()
    changed: list[tuple[float, int, Record]] = []
    samples, not_finite = 0, None
    answered: Iterable[list[Answered]] = stream(data.dataset, predictors)
    for answers in track(answered, description, len(data.dataset)) if description else answered:
        samples += 1
        found, expected, record = answers[0], answers[-1], answers[0].sample.record
        if expected.broken:
            raise OctavoError(
                f'{predictors[-1].name}: the output "{expected.broken}" holds NaN or infinity for the image '
                f"{record.name}. Check the preprocessing (divide, mean and std) and the model's weights."
            )
        if output := found.less_finite_than(expected):
            first = not_finite or NotFinite(samples=0, sample=record.name, output=output)
            not_finite = first.model_copy(update={"samples": first.samples + 1})
        if reference and (change := tallies[0].against_reference(found.answer, expected.answer)) > 0:
            (heapq.heappush if len(changed) < EXAMPLES else heapq.heappushpop)(changed, (change, -samples, record))
        if data.labelled:
            for own, each_model in zip(tallies, answers, strict=False):
                own.against_label(each_model.answer, each_model.sample)
        if each:
            each(found)
    if not_finite:
        log.warning(
            "%s gave NaN or infinity where the reference didn't, for %d of %d images.",
            model.name,
            not_finite.samples,
            samples,
        )
    worst = [(change, record) for change, _, record in sorted(changed, reverse=True)]
    return Tallies(samples, *tallies, worst, not_finite)


def scores(own: Tally[Any], classes: tuple[str, ...]) -> Scores:
    return Scores(
        metrics={name: statistic.estimate() for name, statistic in own.statistics().items()},
        per_class={class_name(classes, label): score for label, score in own.per_class().items()},
        per_output=own.per_output(),
    )


def compare(data: Prepared, quantized: Predictor, reference: Predictor, runtime: str) -> Evaluation:
    """Both models on the same images, with paired intervals and the images that changed most."""
    tallies = tally(data, quantized, reference, description=f"Scoring on {runtime}")
    before, after = tallies.reference.statistics(), tallies.model.statistics()
    return Evaluation(
        runtime=runtime,
        samples=tallies.samples,
        classes=reference.class_count,
        reference=scores(tallies.reference, data.classes),
        quantized=scores(tallies.model, data.classes),
        drops={name: before[name].drop_to(after[name]) for name in before},
        examples=tuple(_example(data, record, change, reference, quantized) for change, record in tallies.changed),
        class_offset=tallies.reference.class_offset(),
        not_finite=tallies.not_finite,
    )


def truth(record: Record, data: Prepared, model: Predictor) -> str | None:
    """A sample's label in words."""
    return model.task.label_in_words(record, data.classes) if data.labelled else None


def _example(data: Prepared, record: Record, change: float, *models: Predictor) -> Example:
    """A sample that is no image gets no drawings."""
    content = data.dataset.read(record)
    words, drawings = [], []
    for model in models:
        sample = model.feeder.sample(record, content)
        (found,) = model.answer([sample])
        prediction = model.task.explain(found.answer, sample, data.classes)
        buffer = io.BytesIO()
        if sample.picture:
            model.task.draw(found.answer, prediction, sample.picture, THUMBNAIL).save(buffer, "JPEG", quality=80)
        words.append(prediction.brief())
        drawings.append(base64.b64encode(buffer.getvalue()).decode())
    return Example(
        name=record.name,
        change=change,
        truth=truth(record, data, models[0]),
        reference=words[0],
        quantized=words[1],
        reference_image=drawings[0],
        quantized_image=drawings[1],
    )
