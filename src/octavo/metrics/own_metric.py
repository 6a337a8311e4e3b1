"""The user's own metric: a function of one sample's outputs and its target, whose mean the gate judges."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from octavo.core.arrays import Array, Outputs, shapes
from octavo.core.errors import OctavoError
from octavo.core.imports import load_function
from octavo.datasets import images
from octavo.datasets.labels import masks
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit, Metric

Function = Callable[[Any, Any], Any]

OWN = Metric("metric", "your metric", unit="", decimals=4, limit=Limit("max_metric_drop", 0.01, ""))


def load(reference: str | None, base: Path) -> Function | None:
    """What a spec's `metric` names. No model file names one, so only code that the user typed is run."""
    return load_function(checked(reference), base, "metric") if reference else None


def checked(reference: str) -> str:
    if not all(reference.rpartition(":")):
        raise OctavoError(f'metric: expected a function of your own as FILE.py:FUNCTION, received "{reference}".')
    return reference


def score(function: Function, outputs: Outputs, sample: Sample, reference: Outputs | None) -> float:
    """The target is the sample's labels, with a batch axis. Without labels, it is the reference's outputs."""
    target = labels_of(sample)
    if target is None and reference is None:
        raise OctavoError(f"metric: {sample.name} has no labels. Give labelled data, or a reference model.")
    expected = _plain(reference or {}) if target is None else target
    try:
        found = float(np.mean(np.asarray(function(_plain(outputs), expected), float)))
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(
            f"metric: it raised {type(error).__name__}: {error}. It is given one sample's outputs, "
            f"{shapes(list(outputs.values()))}, and its target, both as NumPy arrays, and must return a number."
        ) from error
    if not math.isfinite(found):
        raise OctavoError(f"metric: expected a finite number for each sample, received {found} for {sample.name}.")
    return found


def labels_of(sample: Sample) -> Array | None:
    if sample.labels is not None:
        return sample.labels if sample.labels.shape[:1] == (1,) else sample.labels[None]
    if sample.mask:
        return masks.read(sample.mask)[None]
    if sample.target:
        return np.asarray(images.read(sample.target))[None]
    if sample.record.text is not None:
        return np.array([sample.record.text])
    if sample.record.tags is not None:
        return np.array([sample.record.tags], int)
    if sample.record.boxes is not None:
        return np.array([box[:5] for box in sample.record.boxes], float).reshape(1, -1, 5)
    return None if sample.record.label is None else np.array([sample.record.label])


def _plain(outputs: Outputs) -> Array | list[Array]:
    """As a module returns them: one array, or a list of several."""
    return next(iter(outputs.values())) if len(outputs) == 1 else list(outputs.values())
