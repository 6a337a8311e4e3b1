"""Scores a model on a stream of samples: against their labels, against a reference model, or both."""

import heapq
import logging
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets.dataset import Record
from octavo.measure.examples import example
from octavo.measure.labels import Prepared
from octavo.measure.predictor import Answered, Predictor, finite, stream
from octavo.measure.result import Evaluation, NotFinite, Scores
from octavo.metrics import own_metric
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.own_metric import OWN, Function
from octavo.metrics.statistics import Average, Statistic
from octavo.tasks.display import class_name

log = logging.getLogger(__name__)

EXAMPLES = 8


@dataclass(frozen=True)
class Totals:
    """`changed` holds the images whose answers moved most, worst first. `own` is the user's metric for both models."""

    samples: int
    model: Accumulator[Any]
    reference: Accumulator[Any]
    changed: list[tuple[float, Record]]
    not_finite: NotFinite | None
    own: tuple[Average, ...] = ()

    def scores(self, classes: tuple[str, ...], of_reference: bool = False) -> Scores:
        accumulator = self.reference if of_reference else self.model
        return Scores(
            metrics={name: statistic.estimate() for name, statistic in self.statistics(of_reference).items()},
            per_class={class_name(classes, label): score for label, score in accumulator.per_class().items()},
            class_counts={class_name(classes, label): count for label, count in accumulator.class_counts().items()},
            per_output=accumulator.per_output(),
        )

    def statistics(self, of_reference: bool = False) -> dict[str, Statistic]:
        own = {OWN.name: self.own[of_reference]} if self.own else {}
        return (self.reference if of_reference else self.model).statistics() | own


class _Counter:
    """Adds up one model's answers, beside the reference's if there is one."""

    def __init__(self, data: Prepared, model: Predictor, reference: Predictor | None, metric: Function | None) -> None:
        if metric and data.dataset.listing.fault and not any(sample.labelled for sample in data.dataset.samples):
            raise OctavoError(data.dataset.listing.fault)
        self._labelled, self._model, self._reference, self._metric = data.labelled, model, reference, metric
        self._accumulators = model.task.scoring.accumulator(), model.task.scoring.accumulator()
        self._changed: list[tuple[float, int, Record]] = []
        self._samples = 0
        self._not_finite: NotFinite | None = None
        self._own_scores = [array("d") for _ in range(2 if reference else 1)] if metric else []

    def add(self, answers: Sequence[Answered]) -> None:
        """The model's answer for one sample, and then the reference's."""
        self._samples += 1
        found, expected, record = answers[0], answers[-1], answers[0].sample.record
        if expected.broken:
            raise OctavoError(
                f'{(self._reference or self._model).name}: the output "{expected.broken}" holds NaN or infinity for '
                f"the image {record.name}. Check the preprocessing (divide, mean and std) and the model's weights."
            )
        if output := found.less_finite_than(expected):
            first = self._not_finite or NotFinite(samples=0, sample=record.name, output=output)
            self._not_finite = first.model_copy(update={"samples": first.samples + 1})
        self._accumulators[0].start(expected.sample)
        if self._reference and (change := self._accumulators[0].against_reference(found.answer, expected.answer)) > 0:
            keep = heapq.heappush if len(self._changed) < EXAMPLES else heapq.heappushpop
            keep(self._changed, (change, -self._samples, record))
        if self._labelled:
            for own, each in zip(self._accumulators, answers, strict=False):
                own.against_label(each.answer, each.sample)
        for values, each in zip(self._own_scores, answers, strict=False):
            assert self._metric
            target = expected.outputs if self._reference else None
            values.append(own_metric.score(self._metric, finite(each.outputs), each.sample, target))

    def finish(self) -> Totals:
        if self._not_finite:
            log.warning(
                "%s gave NaN or infinity where the reference didn't, for %d of %d images.",
                self._model.name,
                self._not_finite.samples,
                self._samples,
            )
        worst = [(change, record) for change, _, record in sorted(self._changed, reverse=True)]
        own = tuple(Average(np.array(values)) for values in self._own_scores)
        return Totals(self._samples, *self._accumulators, worst, self._not_finite, own)


def accumulate(
    data: Prepared,
    model: Predictor,
    reference: Predictor | None = None,
    *,
    description: str | None = "Scoring",
    each: Callable[[Answered], None] | None = None,
    metric: Function | None = None,
) -> Totals:
    """One pass over the samples. `each` sees every answer of the model."""
    counter = _Counter(data, model, reference, metric)
    answered: Iterable[list[Answered]] = stream(data.dataset, [model, reference] if reference else [model])
    for answers in track(answered, description, len(data.dataset)) if description else answered:
        counter.add(answers)
        if each:
            each(answers[0])
    return counter.finish()


def compare(
    data: Prepared, quantized: Predictor, reference: Predictor, runtime: str, metric: Function | None = None
) -> Evaluation:
    """Both models on the same images, with paired intervals and the images that changed most."""
    totals = accumulate(data, quantized, reference, description=f"Scoring on {runtime}", metric=metric)
    return _evaluation(data, totals, quantized, reference, runtime)


def compare_all(
    data: Prepared, models: Sequence[tuple[Predictor, str]], reference: Predictor, metric: Function | None = None
) -> list[Evaluation]:
    """As `compare`, for several models with their runtimes. Each image is read, and run on the reference, once."""
    counters = [_Counter(data, model, reference, metric) for model, _ in models]
    predictors = list(dict.fromkeys([*(model for model, _ in models), reference]))
    for row in track(stream(data.dataset, predictors), "Scoring", len(data.dataset)):
        answers = dict(zip(predictors, row, strict=True))
        for counter, (model, _) in zip(counters, models, strict=True):
            counter.add([answers[model], answers[reference]])
    return [
        _evaluation(data, counter.finish(), model, reference, runtime)
        for counter, (model, runtime) in zip(counters, models, strict=True)
    ]


def _evaluation(data: Prepared, totals: Totals, quantized: Predictor, reference: Predictor, runtime: str) -> Evaluation:
    before, after = totals.statistics(of_reference=True), totals.statistics()
    return Evaluation(
        runtime=runtime,
        samples=totals.samples,
        classes=reference.class_count,
        reference=totals.scores(data.classes, of_reference=True),
        quantized=totals.scores(data.classes),
        drops={name: before[name].drop_to(after[name]) for name in before},
        expected_drops=totals.model.expected_drops(totals.reference) if data.labelled else {},
        examples=tuple(
            example(data.dataset, record, change, (reference, quantized), data.classes, data.labelled)
            for change, record in totals.changed
        ),
        not_finite=totals.not_finite,
        one_answer=totals.model.reference_gives_one_answer(),
    )
