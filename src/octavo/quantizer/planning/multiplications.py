"""Where channels keep their own scales at the price of one more multiplication, on a target that has no costs.

A swish needs that multiplication for its gate, and a tensor that comes from float needs it before it is rounded.
"""

import math
from dataclasses import replace

from octavo.graph.exact.trace import dims
from octavo.quantizer.network.steps import Kind
from octavo.quantizer.planning.constraints import ScaleConstraints
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.scales import ScalePlanner

SPARED_ERROR = 0.03  # the error may grow by this share, to spare multiplications


def spare_multiplications(planner: ScalePlanner, placement: Placement) -> Placement:
    """Drops those that save the least error for their size.

    Tensors that share their ratios go together, since one scale in any of them is one scale in all.
    """
    constraints = ScaleConstraints(planner.steps, placement, planner.scheme)
    multiplied = {step.output for step in placement.channelwise}
    if planner.scheme.target.scales.multiplies_from_float:
        made = {v for step in placement.integer if step.kind is not Kind.LAYER_TO_FLOAT for v in step.outputs}
        multiplied |= constraints.sources.keys() - made
    if not multiplied:
        return placement
    fine, coarse = planner.plan(placement), planner.plan(replace(placement, uniform=frozenset(multiplied)))
    choices = []
    for tensors in constraints.same_ratios.subsets():
        if size := sum(math.prod(dims(value)) for value in tensors & multiplied):
            saved = math.fsum(planner.error(v, coarse[v].scales) - planner.error(v, fine[v].scales) for v in tensors)
            choices.append((saved / size, saved, tensors & multiplied))
    room = SPARED_ERROR * math.fsum(planner.error(value, params.scales) for value, params in fine.items())
    for _, saved, tensors in sorted(choices, key=lambda choice: choice[0]):
        if saved <= room:
            room -= max(saved, 0)
            placement = replace(placement, uniform=placement.uniform | tensors)
    return placement
