"""Which metrics a task has, which labels they need, and which of them the gate judges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Generic

from octavo.datasets.dataset import LabelKind, Record
from octavo.metrics.accumulator import Accumulator, Answer
from octavo.metrics.metric import Metric
from octavo.metrics.statistics import Estimate


class Scoring(Generic[Answer]):
    accumulator: type[Accumulator[Answer]]  # one is made for each model's pass over a data set
    # The gate judges the drop in each metric `with_labels`, or where there are no labels, each one `against_float`.
    # The first that was measured ranks versions. `reported` are only shown.
    with_labels: tuple[Metric, ...] = ()
    against_float: tuple[Metric, ...]
    reported: tuple[Metric, ...] = ()
    always_against_float: bool = False  # whether the gate judges those even where there are labels
    # Without labels, `octavo evaluate` also gives these metrics, each with the value of one against the reference.
    substitutes: Mapping[str, str] = {}
    # The fields of `Record` that it scores. A sample without the first has no label.
    labels: tuple[LabelKind, ...] = ()
    # Whether a label is one of the model's classes, to be matched by its name or number.
    labels_are_classes: bool = True
    # Whether `quant.max_error` is the least that `budget_error` may be, as for dB, and not the most.
    budget_is_floor: bool = False

    def metrics(self) -> tuple[Metric, ...]:
        return (*self.with_labels, *self.against_float, *self.reported)

    def own_labels(self, record: Record) -> Record:
        """The record with only the labels that this task scores. An image's class, or its objects', are its tags."""
        if "tags" in self.labels and record.tags is None and (record.has("label") or record.has("boxes")):
            record = replace(record, tags=tuple(sorted(set(record.class_numbers))))
        return record.only(*self.labels)

    def class_count(self, answer: Answer) -> int | None:
        """How many classes the model has, where an answer shows that."""
        return None

    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        """The distance from the reference, in the unit of `quant.max_error`."""
        metric = self.against_float[0]
        value = scores[metric.name].value
        return metric.perfect - value if metric.higher_is_better else value
