"""How much of the error at the outputs each rounding causes: its noise times the gain that calibration measured."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from octavo.quantizer.calibration.ranges import LEVELS
from octavo.quantizer.fitting.rounding import weight_steps
from octavo.quantizer.planning.constraints import COPYING
from octavo.quantizer.planning.scales import EXPONENT_DENSE, Planner, equalize
from octavo.quantizer.steps import Kind, Placement, Step, can_be_channelwise

LEFT_BY_FEEDBACK = 0.25  # roughly the share of nearest rounding's error that error feedback leaves


@dataclass(frozen=True)
class Sensitivity:
    entering: Mapping[ir.Value, float]  # of rounding a float tensor for integer readers
    made: Mapping[ir.Value, float]  # of an integer step's rounding its own output
    weights: Mapping[Step, float]
    flattening: Mapping[Step, float]  # what a swish adds to `made` unless it keeps a scale for each channel

    @classmethod
    def of(cls, planner: Planner, candidates: Collection[Step]) -> Self:
        statistics, style = planner.statistics, planner.style
        swishes = {step for step in candidates if style.per_channel and not style.plain and can_be_channelwise(step)}
        grids, flat = planner.grids(candidates, swishes), planner.grids(candidates)

        def excess(value: ir.Value) -> float:
            return float(statistics[str(value.name)].gain @ (flat[value].scales ** 2 - grids[value].scales ** 2)) / 12

        flattening = {step: max(excess(step.operands[0]) + excess(step.output), 0) for step in swishes}
        entering, made = {}, {}
        for value, grid in grids.items():
            gain, (low, high) = statistics[str(value.name)].gain, planner.limits(value)
            free = (high - low).max() * equalize(high - low, EXPONENT_DENSE) / LEVELS
            made[value] = float(gain @ grid.scales**2) / 12
            entering[value] = min(made[value], float(gain @ free**2) / 12)
        for step in candidates:
            if step.kind in COPYING:
                made |= dict.fromkeys(step.outputs, 0.0)
        weights = {}
        for step in planner.steps:
            if layer := step.layer:
                steps = weight_steps(layer.matrix, paired=style.paired and not layer.depthwise, per_channel=True)
                spread = layer.by_column(statistics[str(layer.source.name)].variance).sum(axis=2, keepdims=True)
                noise = (steps**2 * spread).ravel() / 12
                weights[step] = LEFT_BY_FEEDBACK * float(statistics[str(step.output.name)].gain @ noise)
        return cls(entering, made, weights, flattening)

    def by_layer(self, steps: list[Step], placement: Placement) -> dict[Step, float]:
        """Each layer's error, with that of its input's rounding and of the steps that follow it."""
        errors = {step: self.weights[step] * (step not in placement.exact) for step in self.weights}
        owners: dict[ir.Value, Step] = {}
        rounded: set[ir.Value] = set()
        for step in steps:
            owner = step if step.layer else next((owners[v] for v in reversed(step.reads) if v in owners), None)
            if owner is not None:
                owners |= dict.fromkeys(step.outputs, owner)
            if step in placement.integer:
                error = sum(self.entering[value] for value in step.operands if value not in rounded)
                error += 0 if step in placement.channelwise else self.flattening.get(step, 0)
                outputs = [] if step.kind is Kind.LINEAR else step.outputs
                rounded.update(step.operands, outputs)
                if owner is not None:
                    errors[owner] += error + float(np.sum([self.made[value] for value in outputs]))
        return errors
