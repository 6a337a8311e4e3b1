"""How much of the error at the outputs each rounding causes: its noise times the gain that calibration measured.

Rounding to a scale s adds noise of variance s² / 12. Roundings are taken to be independent, so their errors add up.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from octavo.quantizer.network.steps import Kind, Step, can_be_channelwise
from octavo.quantizer.planning.constraints import COPYING
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.ratios import EXPONENT_DENSE, equalize
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.quantizer.planning.weight_noise import WeightNoise


@dataclass(frozen=True)
class Sensitivity:
    input_rounding_error: Mapping[ir.Value, float]  # of rounding what a float step wrote, for its integer readers
    output_rounding_error: Mapping[ir.Value, float]  # of an integer step's rounding its own output
    float_weight_error: Mapping[Step, float]  # of rounding a float layer's weights
    integer_weight_error: Mapping[Step, float]  # the same in integers, where they also hold their inputs' scales
    uniform_swish_error: Mapping[Step, float]  # what a swish adds, unless it keeps a scale for each channel

    @classmethod
    def of(cls, planner: ScalePlanner, candidates: Collection[Step]) -> Self:
        """Takes the scales that the tensors would have if all the `candidates` ran in integers."""
        scheme, error, integer = planner.scheme, planner.error, frozenset(candidates)
        by_channel = scheme.per_channel and not scheme.target.scales.one_in_swish
        swishes = {
            step for step in candidates if by_channel and can_be_channelwise(step, at_any_size=scheme.target.compiled)
        }
        fine, coarse = planner.plan(Placement(integer, frozenset(swishes))), planner.plan(Placement(integer))
        uniform_swish_error = {
            step: max(sum(error(v, coarse[v].scales) - error(v, fine[v].scales) for v in step.calibrated), 0)
            for step in swishes
        }
        input_rounding_error, output_rounding_error = {}, {}
        for value, params in fine.items():
            output_rounding_error[value] = error(value, params.scales)
            # No integer step before it constrains the scales of a tensor that comes from float.
            (low, high), top = planner.channel_ranges(value), params.format.top
            unconstrained = (high - low).max() * equalize(high - low, EXPONENT_DENSE, top) / top
            input_rounding_error[value] = min(output_rounding_error[value], error(value, unconstrained))
        for step in candidates:
            if step.kind in COPYING:
                output_rounding_error |= dict.fromkeys(step.outputs, 0.0)
        weights, integer_weight_error = {}, {}
        for step in planner.steps:
            if step.layer:
                noise, scaled = WeightNoise.of(step, planner.statistics, scheme), scheme.static and step in candidates
                weights[step] = noise.error()
                integer_weight_error[step] = noise.error(fine[step.layer.source].scales) if scaled else weights[step]
        return cls(input_rounding_error, output_rounding_error, weights, integer_weight_error, uniform_swish_error)

    def by_layer(self, steps: list[Step], placement: Placement) -> dict[Step, float]:
        """Each layer's error, with that of its input's rounding and of the weightless steps that follow it."""
        integer, channelwise = placement.integer, placement.channelwise
        errors = {
            step: (self.integer_weight_error if step in integer else self.float_weight_error)[step]
            for step in self.float_weight_error
        }
        errors |= {step: 0.0 for step in errors if step in placement.float32_weights}
        owners: dict[ir.Value, Step] = {}  # for each tensor, the last layer before it
        rounded: set[ir.Value] = set()
        for step in steps:
            owner = step if step.layer else next((owners[v] for v in reversed(step.reads) if v in owners), None)
            if owner is not None:
                owners |= dict.fromkeys(step.outputs, owner)
            if step in integer and step not in placement.wide:
                outputs = [] if step.kind is Kind.LAYER_TO_FLOAT else step.outputs
                error = sum(self.input_rounding_error[value] for value in step.operands if value not in rounded)
                error += sum(self.output_rounding_error[value] for value in outputs)
                error += 0 if step in channelwise else self.uniform_swish_error.get(step, 0)
                rounded.update(step.operands, outputs)
                if owner is not None:
                    errors[owner] += error
        return errors
