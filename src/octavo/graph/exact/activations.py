"""Hard sigmoid and hard swish, however they were exported, as HardSigmoid and Mul: the form that is fused."""

import math

import onnx_ir as ir

from octavo.graph.exact.edit import (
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
