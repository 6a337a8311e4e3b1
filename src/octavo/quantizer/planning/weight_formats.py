"""Which layers get the target's narrow weights, for `quant.weights: int4` or to fit a number of bytes.

Every layer starts narrow. Wider weights then go to those that save the most predicted error for each byte. The
placement stays as it is, so the file runs on the same kernels.
"""

import math
from dataclasses import replace
from itertools import pairwise

from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Step
from octavo.quantizer.planning.plan import Plan, PlanOptions
from octavo.quantizer.planning.weight_noise import WeightNoise
from octavo.targets.formats import FLOAT32, Format

WIDE_ROOM = 0.25  # wider weights may add this share to the bytes of the narrow ones
HARMLESS = 0.002  # a layer stays narrow if all layers together, were they like it, would cause less error


def choose_weight_formats(
    network: Network, statistics: Statistics, planned: Plan, options: PlanOptions
) -> tuple[Scheme, Plan]:
    """The scheme with its `narrow_layers`, and the plan with their errors."""
    scheme = network.scheme
    narrow = scheme.target.narrow_weights or scheme.weights  # without any, only float32 weights can give way
    room = math.inf if options.most_weight_bytes is None else options.most_weight_bytes
    if not (scheme.prefers_narrow or weight_bytes(scheme, planned) > room):
        return scheme, planned
    as_planned = {step: _format(step, scheme, planned) for step in planned.errors}
    # To a compiler, float32 weights are what says that a layer is to run in float.
    fixed = planned.placement.float32_weights if scheme.target.compiled else ()
    free = [step for step in as_planned if not (options.excludes(step) or step in fixed)]
    formats = as_planned | dict.fromkeys(free, narrow)
    room -= sum(_bytes(step, format) for step, format in formats.items())
    narrow_bytes, least_saving = sum(_bytes(step, narrow) for step in free), 0.0
    if scheme.prefers_narrow and free:
        room, least_saving = min(room, WIDE_ROOM * narrow_bytes), HARMLESS / narrow_bytes

    errors: dict[tuple[Step, Format], float] = {}
    upgrades = []
    for step in free:
        noise = WeightNoise.of(step, statistics.tensors, scheme)
        errors |= {(step, each): replace(noise, format=each).error() for each in (narrow, scheme.weights)}
        errors[step, FLOAT32] = 0
        ladder = dict.fromkeys([narrow, scheme.weights, as_planned[step]])
        upgrades += [(step, old, new) for old, new in pairwise(ladder)]

    def saving_a_byte(upgrade: tuple[Step, Format, Format]) -> float:
        step, old, new = upgrade
        return (errors[step, old] - errors[step, new]) / (_bytes(step, new) - _bytes(step, old))

    for step, old, new in sorted(upgrades, key=saving_a_byte, reverse=True):
        cost = _bytes(step, new) - _bytes(step, old)
        if formats[step] == old and cost <= room and saving_a_byte((step, old, new)) >= least_saving:
            formats[step], room = new, room - cost

    added = {step: errors[step, formats[step]] - errors[step, as_planned[step]] for step in free}
    rounded = {step for step in free if formats[step] != FLOAT32}
    return (
        replace(scheme, narrow_layers=frozenset(step.node for step in free if formats[step].narrow)),
        replace(
            planned,
            placement=replace(planned.placement, float32_weights=planned.placement.float32_weights - rounded),
            errors={step: error + added.get(step, 0) for step, error in planned.errors.items()},
        ),
    )


def weight_bytes(scheme: Scheme, planned: Plan) -> float:
    """What the layers' weights take, before any padding."""
    return sum(_bytes(step, _format(step, scheme, planned)) for step in planned.errors)


def _format(step: Step, scheme: Scheme, planned: Plan) -> Format:
    return FLOAT32 if step in planned.placement.float32_weights else scheme.weights_of(step)


def _bytes(step: Step, format: Format) -> float:
    assert step.layer is not None
    return format.bytes(step.layer.matrix.size)
