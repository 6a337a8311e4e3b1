"""Scores a model on a stream of samples: against their labels, against a reference model, or both."""

import heapq
import logging
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets.dataset import Dataset, Record
from octavo.datasets.labels.classes import UnrelatedLabels, align, readable
from octavo.datasets.layouts import feeds
from octavo.measure.examples import example
from octavo.measure.predictor import Answered, Predictor, finite, stream
from octavo.measure.result import Evaluation, NotFinite, Scores
from octavo.metrics import own_metric
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.own_metric import OWN
from octavo.metrics.statistics import Average, Statistic
from octavo.tasks.display import class_name

log = logging.getLogger(__name__)

EXAMPLES = 8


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
    """`changed` holds the images whose answers moved most, worst first. `own` is the user's metric for both models."""

    samples: int
    model: Accumulator[Any]
    reference: Accumulator[Any]
    changed: list[tuple[float, Record]]
    not_finite: NotFinite | None
    own: tuple[Average, ...] = ()

    def scores(self, classes: tuple[str, ...], of_reference: bool = False) -> Scores:
        tally = self.reference if of_reference else self.model
        return Scores(
            metrics={name: statistic.estimate() for name, statistic in self.statistics(of_reference).items()},
            per_class={class_name(classes, label): score for label, score in tally.per_class().items()},
            class_counts={class_name(classes, label): count for label, count in tally.class_counts().items()},
            per_output=tally.per_output(),
        )

    def statistics(self, of_reference: bool = False) -> dict[str, Statistic]:
        own = {OWN.name: self.own[of_reference]} if self.own else {}
        return (self.reference if of_reference else self.model).statistics() | own


def shown_classes(model: Predictor) -> tuple[str, ...]:
    """Its own class names, or else the customary ones for its number of classes."""
    return readable(model.classes or model.task.display.customary_classes(model.class_count or 0))


def prepare(dataset: Dataset, model: Predictor, need_labels: bool = False) -> Prepared:
    """Fits a data set's labels to a model. Unless they are needed, folders that are no classes are just folders."""
    if dataset.holds_arrays and not model.task.reads_any_output:
        dataset = feeds.part_batches(dataset, model.feeder.ports)
    dataset = dataset.holding(map(model.task.scoring.own_labels, dataset.samples))
    unlabelled = Prepared(dataset, False, shown_classes(model))
    labelled = [sample for sample in dataset.samples if model.task.scoring.has_label(sample)]
    labels = {sample.label for sample in labelled}
    if model.task.scoring.with_labels and dataset.listing.fault and len(labels) < 2:
        raise OctavoError(dataset.listing.fault)
    if not labels:
        return unlabelled
    if not model.task.scoring.labels_are_classes:
        if labels != {None} and len(labels) < 2:  # where all images have one label, any neighbour has it too
            return unlabelled
        if left_out := len(dataset) - len(labelled):
            log.warning("%d images of %s have no label, and are left out.", left_out, dataset.source)
        return Prepared(dataset.holding(labelled), True, unlabelled.classes or readable(dataset.classes))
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
    metric: own_metric.Function | None = None,
) -> Tallies:
    """One pass over the samples. `each` sees every answer of the model."""
    predictors = [model, reference] if reference else [model]
    tallies = model.task.scoring.accumulator(), model.task.scoring.accumulator()
    changed: list[tuple[float, int, Record]] = []
    samples, not_finite = 0, None
    own_scores = [array("d") for _ in predictors] if metric else []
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
        tallies[0].start(expected.sample)
        if reference and (change := tallies[0].against_reference(found.answer, expected.answer)) > 0:
            (heapq.heappush if len(changed) < EXAMPLES else heapq.heappushpop)(changed, (change, -samples, record))
        if data.labelled:
            for own, each_model in zip(tallies, answers, strict=False):
                own.against_label(each_model.answer, each_model.sample)
        for values, each_model in zip(own_scores, answers, strict=False):
            assert metric
            target = expected.outputs if reference else None
            values.append(own_metric.score(metric, finite(each_model.outputs), each_model.sample, target))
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
    return Tallies(samples, *tallies, worst, not_finite, tuple(Average(np.array(values)) for values in own_scores))


def compare(
    data: Prepared, quantized: Predictor, reference: Predictor, runtime: str, metric: own_metric.Function | None = None
) -> Evaluation:
    """Both models on the same images, with paired intervals and the images that changed most."""
    tallies = tally(data, quantized, reference, description=f"Scoring on {runtime}", metric=metric)
    before, after = tallies.statistics(of_reference=True), tallies.statistics()
    return Evaluation(
        runtime=runtime,
        samples=tallies.samples,
        classes=reference.class_count,
        reference=tallies.scores(data.classes, of_reference=True),
        quantized=tallies.scores(data.classes),
        drops={name: before[name].drop_to(after[name]) for name in before},
        expected_drops=tallies.model.expected_drops(tallies.reference) if data.labelled else {},
        examples=tuple(
            example(data.dataset, record, change, (reference, quantized), data.classes, data.labelled)
            for change, record in tallies.changed
        ),
        class_offset=tallies.reference.class_offset(),
        not_finite=tallies.not_finite,
    )


def truth(record: Record, data: Prepared, model: Predictor) -> str | None:
    """A sample's label in words."""
    return model.task.display.label_in_words(record, data.classes) if data.labelled else None
