"""Holds a written file against the float model, at the calibration shape and at the others that the file admits.

This looks for faults of Octavo's own, which leave an output far worse than rounding does. The gate judges the rounding.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import onnx_ir as ir

from octavo.graph import probe
from octavo.graph.exact.edit import Array
from octavo.graph.probe import CheckFailed
from octavo.graph.variants import variants
from octavo.quantizer.backends import BACKENDS, backend_of
from octavo.quantizer.backends.base import Backend
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.result import Quantized
from octavo.targets import Target

SAMPLES = 8
MOST_VALUES = 1 << 16  # of one tensor, for one sample
# Errors are noise power over signal power.
LEAST_FAULT = 0.25  # 6 dB
UNFORESEEN = 50  # times the error that planning predicted
LEAST_SHAPE_FAULT = 0.01  # 20 dB
WORSE_AT_ANOTHER_SHAPE = 10  # times the error at the calibration shape


class Verifier:
    def __init__(self, source: ir.Model, feeds: Feeds, target: Target) -> None:
        # The outputs, or where those come from ArgMax, NMS and the like, the float tensors ahead of them.
        self._tensors, self._target = probe.smooth_tensors(source), target
        some = list(feeds.at_most(SAMPLES))
        others = variants(source, some[0]) if target.is_onnx else []  # a file of another kind has fixed shapes
        self._shapes = [some, *(list(map(variant, some)) for variant in others)]
        self._expected = self._run(BACKENDS["ort"], ir.to_proto(source).SerializeToString())

    def check(self, result: Quantized) -> None:
        usual, *others = map(_errors, self._expected, self._run(backend_of(self._target), result.content))
        for name, (mean, median) in usual.items():
            # A few peaks can decide the mean, and values near zero the median. A fault spoils both.
            if min(mean, median) > LEAST_FAULT and mean > UNFORESEEN * result.predicted_error:
                raise CheckFailed(f'"{name}" is only {_decibels(mean)} from float')
        for feeds, errors in zip(self._shapes[1:], others, strict=True):
            for name, (mean, _) in errors.items():
                if name in usual and mean > max(LEAST_SHAPE_FAULT, WORSE_AT_ANOTHER_SHAPE * usual[name][0]):
                    shapes = " and ".join("×".join(map(str, x.shape)) for x in feeds[0].values())
                    raise CheckFailed(f'"{name}" is only {_decibels(mean)} from float for an input of {shapes}')

    def _run(self, backend: Backend, content: bytes) -> list[list[probe.Arrays]]:
        """For each shape, the results of its feeds. The calibration shape comes first."""
        results: list[probe.Arrays] = []
        for found in backend.run(content, self._target, chain(*self._shapes), self._tensors):
            arrays = {name: x for name in self._tensors if isinstance(x := found.get(name), np.ndarray)}
            results.append({name: _thinned(x) for name, x in arrays.items() if x.dtype.kind == "f"})
        count = len(self._shapes[0])
        return [results[first : first + count] for first in range(0, len(results), count)]


def _thinned(x: Array) -> Array:
    """A large tensor as a seeded sample of its values, so that the check takes little memory."""
    return x if x.size <= MOST_VALUES else x.ravel()[np.random.default_rng(0).integers(0, x.size, MOST_VALUES)]


def _errors(expected: Sequence[probe.Arrays], found: Sequence[probe.Arrays]) -> dict[str, tuple[float, float]]:
    """For each tensor, the squared error over the squared values: by their means, and by their medians."""
    errors = {}
    for name in (name for name in expected[0] if name in found[0]):
        pairs = [(before[name], after[name]) for before, after in zip(expected, found, strict=True)]
        if any(before.shape != after.shape for before, after in pairs):
            raise CheckFailed(f'"{name}" has another shape than in the float model')
        before, after = (np.concatenate([x.ravel() for x in side], dtype=float) for side in zip(*pairs, strict=True))
        finite = np.isfinite(before)
        signal, noise = before[finite] ** 2, (after[finite] - before[finite]) ** 2
        if np.isnan(noise).any():
            raise CheckFailed(f'"{name}" holds NaN where the float model has numbers')
        if signal.any():
            errors[name] = float(noise.mean() / signal.mean()), float(np.median(noise) / max(np.median(signal), 1e-30))
    return errors


def _decibels(error: float) -> str:
    return f"{-10 * math.log10(error):.0f} dB"
