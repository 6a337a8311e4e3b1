"""The user's own metric: a function of one sample's outputs and its target, whose mean the gate judges."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from octavo.core.arrays import Array, Outputs, shapes
from octavo.core.errors import OctavoError
from octavo.datasets.labels import masks
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import TAIL, Estimate, Statistic

Function = Callable[[Any, Any], Any]

OWN = Metric("metric", "your metric", unit="", decimals=4, limit=Limit("max_metric_drop", 0.01, ""))


@dataclass(frozen=True)
class Average(Statistic):
    """The mean of any numbers, with Student's interval."""

    values: Array

    @property
    def value(self) -> float:
        return float(self.values.mean())

    def estimate(self) -> Estimate:
        from scipy.special import stdtrit

        count = len(self.values)
        reach = stdtrit(count - 1, 1 - TAIL) * self.values.std(ddof=1) / math.sqrt(count) if count > 1 else 0.0
        return Estimate(value=self.value, low=self.value - reach, high=self.value + reach)

    def drop_to(self, other: Self) -> Estimate:
        return Average(self.values - other.values).estimate()


def score(function: Function, outputs: Outputs, sample: Sample, reference: Outputs | None) -> float:
    """The target is the sample's labels, with a batch axis. Without labels, it is the reference's outputs."""
    target = _labels(sample)
    if target is None and reference is None:
        raise OctavoError(f"metric: {sample.name} has no labels. Give labelled data, or a reference model.")
    try:
        found = float(
            np.mean(np.asarray(function(_plain(outputs), _plain(reference or {}) if target is None else target), float))
        )
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(
            f"metric: it raised {type(error).__name__}: {error}. It is given one sample's outputs, "
            f"{shapes(list(outputs.values()))}, and its target, both as NumPy arrays, and must return a number."
        ) from error
    if not math.isfinite(found):
        raise OctavoError(f"metric: expected a finite number for each sample, received {found} for {sample.name}.")
    return found


def _labels(sample: Sample) -> Array | None:
    if sample.labels is not None:
        return sample.labels if sample.labels.shape[:1] == (1,) else sample.labels[None]
    if sample.mask:
        return masks.read(sample.mask, None)[None]
    if sample.record.boxes is not None:
        return np.array([box[:5] for box in sample.record.boxes], float).reshape(1, -1, 5)
    return None if sample.record.label is None else np.array([sample.record.label])


def _plain(outputs: Outputs) -> Array | list[Array]:
    """As a module returns them: one array, or a list of several."""
    return next(iter(outputs.values())) if len(outputs) == 1 else list(outputs.values())
