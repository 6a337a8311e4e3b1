"""How finely the tensors between float and integers are scaled.

A scale for each channel takes one more pass over such a tensor, and a zero point for each takes another. Each pass is
kept only where the error that it saves is worth its time.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import only_user
from octavo.quantizer.network import costs
from octavo.quantizer.network.quantized import QuantParams, converts_by_channel
from octavo.quantizer.network.steps import Kind, Step, channels_last
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.targets.cpus import Cpu


def simplify_conversions(planner: ScalePlanner, placement: Placement, cpu: Cpu, price: float) -> Placement:
    """`price` is the nanoseconds that a unit of error is worth."""
    transposed = channels_last(planner.steps, placement.integer)
    values = [
        value
        for value in _beside_layers(planner.steps, placement.integer)
        if not converts_by_channel(value, planner.scheme, transposed) and not _is_normalized(value)
    ]
    if not values:
        return placement
    every = frozenset(values)
    read_twice = {
        step.reads[0] for step in planner.steps if (step.gelu and len(step.nodes) > 1) or step.kind is Kind.SWISH
    }
    plans = [
        planner.plan(each)
        for each in (placement, replace(placement, one_zero=every), replace(placement, uniform=every))
    ]

    def cost(value: ir.Value, params: QuantParams) -> float:
        passes = sum(1 for each in (params.scales, params.zeros) if np.ptp(each))
        passes = max(passes, value in read_twice)  # the back end has to copy such a tensor anyway
        return float(passes * cpu.nanoseconds(costs.one_pass(value)) + price * planner.error(value, params.scales))

    chosen = {value: np.argmin([cost(value, plan[value]) for plan in plans]) for value in values}
    one_zero, uniform = (frozenset(value for value in values if chosen[value] == index) for index in (1, 2))
    return replace(placement, one_zero=one_zero, uniform=uniform)


def _beside_layers(steps: Collection[Step], integer: Collection[Step]) -> list[ir.Value]:
    """The converted tensors whose only integer neighbours are layers. Their scales bind no other tensor's."""
    made = {value for step in integer if step.kind is not Kind.LAYER_TO_FLOAT for value in step.outputs}
    read = {value for step in integer for value in step.operands}
    bound = {value for step in integer if not step.layer for value in (*step.operands, *step.outputs)}
    converted = (made ^ read) - bound
    return [value for step in steps for value in step.outputs if value in converted]


def _is_normalized(value: ir.Value) -> bool:
    """Whether a LayerNormalization makes it, whose own scale and bias take ours in at no cost."""
    node = value.producer()
    if node is None or not only_user(value):
        return False
    if node.op_type == "Transpose" and node.inputs[0] is not None:
        return _is_normalized(node.inputs[0])
    return node.op_type == "LayerNormalization"
