"""How much of the error at the outputs each rounding causes: its noise times the gain that calibration measured.

Rounding to a scale s adds noise of variance s² / 12. Roundings are taken to be independent, so their errors add up.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array
from octavo.quantizer.calibration.ranges import LEVELS
from octavo.quantizer.fitting.rounding import weight_scales
from octavo.quantizer.planning.constraints import COPYING
from octavo.quantizer.planning.scales import EXPONENT_DENSE, ScalePlanner, equalize
from octavo.quantizer.steps import Kind, Step, can_be_channelwise

LEFT_BY_FEEDBACK = 0.25  # roughly the share of nearest rounding's error that error feedback leaves


@dataclass(frozen=True)
class Sensitivity:
    from_float: Mapping[ir.Value, float]  # of rounding a tensor that a float step wrote, for its integer readers
    from_integers: Mapping[ir.Value, float]  # of an integer step's rounding its own output
    weights: Mapping[Step, float]  # of rounding a layer's weights
    one_scale: Mapping[Step, float]  # what a swish adds, unless it keeps a scale for each channel

    @classmethod
    def of(cls, planner: ScalePlanner, candidates: Collection[Step]) -> Self:
        """Takes the scales that the tensors would have if all the `candidates` ran in integers."""
        form = planner.form

        def error(value: ir.Value, scales: Array) -> float:
            return float(planner.statistics[str(value.name)].gain @ scales**2) / 12

        swishes = {step for step in candidates if form.per_channel and not form.qdq and can_be_channelwise(step)}
        fine, coarse = planner.plan(candidates, swishes), planner.plan(candidates)
        one_scale = {
            step: max(sum(error(v, coarse[v].scales) - error(v, fine[v].scales) for v in step.calibrated), 0)
            for step in swishes
        }
        from_float, from_integers = {}, {}
        for value, params in fine.items():
            from_integers[value] = error(value, params.scales)
            # No integer step before it constrains the scales of a tensor that comes from float.
            low, high = planner.channel_ranges(value)
            unconstrained = (high - low).max() * equalize(high - low, EXPONENT_DENSE) / LEVELS
            from_float[value] = min(from_integers[value], error(value, unconstrained))
        for step in candidates:
            if step.kind in COPYING:
                from_integers |= dict.fromkeys(step.outputs, 0.0)
        weights = {step: _weight_error(step, planner) for step in planner.steps if step.layer}
        return cls(from_float, from_integers, weights, one_scale)

    def by_layer(
        self, steps: list[Step], integer: Collection[Step], channelwise: Collection[Step], untouched: Collection[Step]
    ) -> dict[Step, float]:
        """Each layer's error, with that of its input's rounding and of the weightless steps that follow it."""
        errors = {step: 0.0 if step in untouched else error for step, error in self.weights.items()}
        owners: dict[ir.Value, Step] = {}  # for each tensor, the last layer before it
        rounded: set[ir.Value] = set()
        for step in steps:
            owner = step if step.layer else next((owners[v] for v in reversed(step.reads) if v in owners), None)
            if owner is not None:
                owners |= dict.fromkeys(step.outputs, owner)
            if step in integer:
                outputs = [] if step.kind is Kind.LINEAR else step.outputs
                error = sum(self.from_float[value] for value in step.operands if value not in rounded)
                error += sum(self.from_integers[value] for value in outputs)
                error += 0 if step in channelwise else self.one_scale.get(step, 0)
                rounded.update(step.operands, outputs)
                if owner is not None:
                    errors[owner] += error
        return errors


def _weight_error(step: Step, planner: ScalePlanner) -> float:
    """An output's noise is that of one weight, times the summed variance of the inputs that it reads."""
    layer = step.layer
    assert layer is not None
    groups, rows, columns = layer.matrix.shape
    pairs = planner.form.pair_constraint and not layer.depthwise
    scales = weight_scales(layer.matrix, pair_constraint=pairs, per_channel=True)
    variances = _for_channels(planner.statistics[str(layer.source.name)].variance, groups * columns // layer.taps)
    noise = (scales**2 * layer.by_column(variances).sum(axis=2, keepdims=True)).ravel() / 12
    return LEFT_BY_FEEDBACK * float(
        _for_channels(planner.statistics[str(step.output.name)].gain, groups * rows) @ noise
    )


def _for_channels(values: Array, count: int) -> Array:
    """A tensor between a convolution and a matrix product has its statistics on one's axis. The other gets the mean."""
    return values if len(values) == count else np.full(count, values.mean())
