"""Scores a model on a stream of images: against their labels, against a reference model, or both."""

import base64
import heapq
import io
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets import images
from octavo.datasets.classes import UnrelatedLabels, align, customary_names, readable
from octavo.datasets.dataset import Dataset, Sample
from octavo.measure import intervals
from octavo.measure.predictor import Answered, Predictor, stream
from octavo.measure.result import Evaluation, Example, Scores
from octavo.tasks.base import Tally, class_name
from octavo.tasks.drawing import draw
from octavo.tasks.prediction import count_objects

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
    changed: list[tuple[float, Sample]]


def shown_classes(model: Predictor) -> tuple[str, ...]:
    """Its own class names, or else the customary ones for its number of classes."""
    return readable(model.classes or customary_names(model.class_count or 0, model.task.metric == "map"))


def prepare(dataset: Dataset, model: Predictor, need_labels: bool = False) -> Prepared:
    """Fits a data set's labels to a model. Unless they are needed, folders that are no classes are just folders."""
    unlabelled = Prepared(dataset, False, shown_classes(model))
    labels = {sample.label for sample in dataset.samples if model.task.has_label(sample)}
    if model.task.metric and dataset.listing.fault and len(labels) < 2:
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
    each: Callable[[Sample, list[Answered]], None] | None = None,
) -> Tallies:
    """One pass over the images. `each` sees every sample with the model's answer, and then the reference's."""
    predictors = [model, reference] if reference else [model]
    tallies = model.task.tally(), model.task.tally()
    changed: list[tuple[float, int, Sample]] = []
    samples = broken = 0
    answered: Iterable[tuple[Sample, list[Answered]]] = stream(data.dataset, predictors)
    for sample, answers in track(answered, description, len(data.dataset)) if description else answered:
        samples += 1
        if output := answers[-1].broken:
            raise OctavoError(
                f'{predictors[-1].name}: the output "{output}" holds NaN or infinity for the image {sample.name}. '
                "Check the preprocessing (divide, mean and std) and the model's weights."
            )
        broken += bool(answers[0].broken)
        if reference and (change := tallies[0].against_reference(answers[0].answer, answers[1].answer)) > 0:
            (heapq.heappush if len(changed) < EXAMPLES else heapq.heappushpop)(changed, (change, -samples, sample))
        if data.labelled:
            for own, found in zip(tallies, answers, strict=False):
                own.against_label(found.answer, sample, found.placement)
        if each:
            each(sample, answers)
    if broken:
        log.warning("%s gave NaN or infinity for %d of %d images; those were read as 0.", model.name, broken, samples)
    return Tallies(samples, *tallies, [(change, sample) for change, _, sample in sorted(changed, reverse=True)])


def scores(own: Tally[Any], classes: tuple[str, ...]) -> Scores:
    return Scores(
        metrics={name: intervals.estimate(statistic) for name, statistic in own.statistics().items()},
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
        drops={name: intervals.drop(before[name], after[name]) for name in before},
        examples=tuple(_example(data, sample, change, reference, quantized) for change, sample in tallies.changed),
        class_offset=tallies.reference.class_offset(),
    )


def truth(sample: Sample, data: Prepared) -> str | None:
    """A sample's label in words."""
    if not data.labelled:
        return None
    if sample.label is not None:
        return class_name(data.classes, sample.label)
    return count_objects([class_name(data.classes, box.label) for box in sample.boxes or ()])


def _example(data: Prepared, sample: Sample, change: float, *models: Predictor) -> Example:
    picture = images.read(data.dataset.path(sample))
    words, drawings = [], []
    for model in models:
        (found,) = model.answer([picture])
        prediction = model.task.explain(found.answer, sample.name, found.placement, data.classes)
        buffer = io.BytesIO()
        draw(model.task.picture(found.answer) or picture, prediction, THUMBNAIL).save(buffer, "JPEG", quality=80)
        words.append(prediction.brief())
        drawings.append(base64.b64encode(buffer.getvalue()).decode())
    return Example(
        name=sample.name,
        change=change,
        truth=truth(sample, data),
        reference=words[0],
        quantized=words[1],
        reference_image=drawings[0],
        quantized_image=drawings[1],
    )
