"""Scores a model on a stream of samples: against their labels, against a reference model, or both."""

import heapq
import logging
from array import array
from collections.abc import Callable, Iterable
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
from octavo.metrics.own_metric import OWN
from octavo.metrics.statistics import Average, Statistic
from octavo.tasks.display import class_name

log = logging.getLogger(__name__)

EXAMPLES = 8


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
    if metric and data.dataset.listing.fault and not any(sample.labelled for sample in data.dataset.samples):
        raise OctavoError(data.dataset.listing.fault)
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
        not_finite=tallies.not_finite,
        one_answer=tallies.model.reference_gives_one_answer(),
    )
