"""Hard sigmoid and hard swish, however they were exported, as HardSigmoid and Mul: the form that is fused."""

import math

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import (
    attribute,
    clip_bounds,
    insert,
    made_by,
    nodes_of,
    only_user,
    operand,
    replace,
    scalar_operand,
    variables,
)


def fuse_hard_gates(graph: ir.Graph) -> bool:
    changed = False
    for node in nodes_of(graph, "HardSwish"):
        gate = insert(node, "HardSigmoid", [operand(node)], alpha=1 / 6, beta=0.5)
        replace(node.outputs[0], insert(node, "Mul", [operand(node), gate]))
        changed = True
    for clip in nodes_of(graph, "Clip"):
        changed |= _fuse_shifted_clip(clip)
    return changed


def fold_hard_sigmoids(graph: ir.Graph) -> bool:
    """A convolution takes in the slope and offset of the hard sigmoid that alone reads it, which leaves a Clip.

    In integers, that is one operator and one rounding where there were two.
    """
    changed = False
    for node in nodes_of(graph, "HardSigmoid"):
        if (conv := Conv.of(operand(node).producer())) and only_user(operand(node)):
            slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
            conv.update(slope * conv.weight, slope * conv.bias + offset)
            replace(node.outputs[0], insert(node, "Clip", [operand(node), np.zeros((), "f4"), np.ones((), "f4")]))
            changed = True
    return changed


def _fuse_shifted_clip(clip: ir.Node) -> bool:
    """`clip(x + b, 0, c) / c`, with or without a product ahead of the division."""
    bounds, shift, user = clip_bounds(clip), made_by(operand(clip), "Add"), only_user(clip.outputs[0], "Mul", "Div")
    if bounds is None or shift is None or user is None or (offset := scalar_operand(shift)) is None:
        return False
    low, high = bounds
    factors = [value for value in variables(user) if value is not clip.outputs[0]]
    last = only_user(user.outputs[0], "Mul", "Div") if user.op_type == "Mul" and factors else user
    if low != 0 or last is None or not (number := scalar_operand(last)):
        return False
    if not math.isclose(number if last.op_type == "Div" else 1 / number, high, rel_tol=1e-6):
        return False
    gate = insert(last, "HardSigmoid", variables(shift), alpha=1 / high, beta=offset / high)
    replace(last.outputs[0], insert(last, "Mul", [*factors, gate]) if factors else gate)
    return True
