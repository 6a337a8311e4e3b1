"""Holds a written graph against the float model, at the calibration shape and at the others that the file admits.

This looks for faults of our own, which leave an output far worse than rounding does. Judging the rounding is the gate's
job, on other images.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir

from octavo.graph import probe
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed, session
from octavo.graph.variants import variants
from octavo.quantizer.emit.saturation import saturating_layers
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.quantized import Quantized

SAMPLES = 8
MOST_VALUES = 1 << 16  # of one tensor, for one sample
# Errors are noise power over signal power.
LEAST_FAULT = 0.25  # 6 dB
UNFORESEEN = 50  # times the error that planning predicted
LEAST_SHAPE_FAULT = 0.01  # 20 dB
WORSE_AT_ANOTHER_SHAPE = 10  # times the error at the calibration shape


class CheckFailed(Exception):
    """The written graph does not stand in for the float model."""


FAILED_CHECKS: tuple[type[Exception], ...] = (CheckFailed, onnx.checker.ValidationError, *probe.REFUSALS)


class Verifier:
    def __init__(self, source: ir.Model, feeds: Feeds, scheme: Scheme) -> None:
        self._source, self._feeds, self._scheme = source, feeds.at_most(SAMPLES), scheme
        # The outputs, or where those come from ArgMax, NMS and the like, the float tensors ahead of them.
        self.tensors = probe.smooth_tensors(source)

    def check(self, result: Quantized) -> None:
        model = result.model
        onnx.checker.check_model(model)
        if self._scheme.pair_constraint and (layers := saturating_layers(ir.from_proto(model))):
            raise CheckFailed(f"these layers could overflow on a CPU without VNNI: {', '.join(layers)}")
        run = self._runner(model)
        (feeds, expected), *others = self._cases
        usual = _errors(expected, list(map(run, feeds)))
        for name, (mean, median) in usual.items():
            # A few peaks can decide the mean, and values near zero the median. A fault spoils both.
            if min(mean, median) > LEAST_FAULT and mean > UNFORESEEN * result.predicted_error:
                raise CheckFailed(f'"{name}" is only {_decibels(mean)} from float')
        for feeds, expected in others:
            for name, (mean, _) in _errors(expected, list(map(run, feeds))).items():
                if name in usual and mean > max(LEAST_SHAPE_FAULT, WORSE_AT_ANOTHER_SHAPE * usual[name][0]):
                    shapes = " and ".join("×".join(map(str, x.shape)) for x in feeds[0].values())
                    raise CheckFailed(f'"{name}" is only {_decibels(mean)} from float for an input of {shapes}')

    @cached_property
    def _cases(self) -> list[tuple[list[Feed], list[probe.Arrays]]]:
        """For each shape, some feeds and the float model's results. The calibration shape comes first."""
        feeds, run = list(self._feeds), self._runner(ir.to_proto(self._source))
        shaped = [feeds, *(list(map(variant, feeds)) for variant in variants(self._source, feeds[0]))]
        return [(group, list(map(run, group))) for group in shaped]

    def _runner(self, model: onnx.ModelProto) -> Callable[[Feed], probe.Arrays]:
        """With the runtime's optimizations on, as users will run it: its fusions have faults of their own."""
        made = {name for node in model.graph.node for name in node.output}
        outputs = [output.name for output in model.graph.output]
        names = list(dict.fromkeys([*outputs, *(name for name in self.tensors if name in made)]))
        loaded = session(model, names, exact_sums=self._scheme.target.exact_sums)
        del model.graph.output[len(outputs) :]  # the session added the inner tensors there

        def run(feed: Feed) -> probe.Arrays:
            results = zip(names, loaded.run(names, dict(feed)), strict=True)
            return {name: _thinned(x) for name, x in results if name in self.tensors and _is_float_tensor(x)}

        return run


def _is_float_tensor(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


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
