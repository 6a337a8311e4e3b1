"""Keeps layout changes out of the middle of the graph, by moving them on until they meet and cancel."""

import math

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import (
    POINTWISE,
    Array,
    attribute,
    insert,
    made_by,
    nodes_of,
    only_user,
    operand,
    replace,
    variables,
)
from octavo.graph.exact.trace import fixed_shape
from octavo.graph.walk import array

TO_CHANNELS_LAST = [0, 2, 3, 1]
TO_CHANNELS_FIRST = [0, 3, 1, 2]


def sink_transposes(graph: ir.Graph) -> bool:
    """For models converted from NHWC frameworks, which wrap each convolution in a pair of transposes."""
    if not any(_perm(node) == TO_CHANNELS_FIRST and operand(node).producer() for node in nodes_of(graph, "Transpose")):
        return False
    changed = False
    for node in nodes_of(graph, *POINTWISE, "Add", "Sub", "Mul", "Div", "Concat", "Transpose"):
        changed |= _merge(node) if node.op_type == "Transpose" else _sink(node)
    return changed


def _perm(node: ir.Node | None) -> list[int]:
    return list(attribute(node, "perm", [])) if node else []


def _merge(node: ir.Node) -> bool:
    earlier = made_by(operand(node), "Transpose")
    if earlier is None or not _perm(earlier) or not _perm(node):
        return False
    perm = [_perm(earlier)[axis] for axis in _perm(node)]
    source = operand(earlier)
    replace(node.outputs[0], source if perm == sorted(perm) else insert(node, "Transpose", [source], perm=perm))
    return True


def _sink(node: ir.Node) -> bool:
    movers = {value: made_by(value, "Transpose") for value in variables(node)}
    if not movers or any(_perm(mover) != TO_CHANNELS_LAST for mover in movers.values()):
        return False
    inputs: list[ir.Value | Array | None] = []
    for value in node.inputs:
        if value is not None and (mover := movers.get(value)):
            inputs.append(operand(mover))
        elif (content := array(value)) is None or content.ndim == 0:
            inputs.append(value)
        elif content.ndim <= 4:
            inputs.append(content.reshape((1,) * (4 - content.ndim) + content.shape).transpose(TO_CHANNELS_FIRST))
        else:
            return False
    attributes = {name: item.value for name, item in node.attributes.items()}
    if node.op_type == "Concat":
        attributes["axis"] = TO_CHANNELS_LAST[attributes["axis"]]
    moved = insert(node, node.op_type, inputs, **attributes)
    replace(node.outputs[0], insert(node, "Transpose", [moved], perm=TO_CHANNELS_LAST))
    return True


def join_split_transposes(graph: ir.Graph) -> bool:
    """To NCHW, a split of the channels, and a second transpose, as in a detector's head: one transpose is enough."""
    changed = False
    for first in nodes_of(graph, "Transpose"):
        split = only_user(first.outputs[0], "Reshape")
        second = split and only_user(split.outputs[0], "Transpose")
        if _perm(first) != TO_CHANNELS_FIRST or split is None or second is None or not _perm(second):
            continue
        before, after = fixed_shape(first.outputs[0]), fixed_shape(split.outputs[0])
        if (
            before is None
            or after is None
            or len(after) != 5
            or before != (after[0], math.prod(after[1:3]), *after[3:])
        ):
            continue
        parted = insert(second, "Reshape", [operand(first), np.array([after[axis] for axis in (0, 3, 4, 1, 2)])])
        perm = [(0, 3, 4, 1, 2)[axis] for axis in _perm(second)]
        replace(second.outputs[0], insert(second, "Transpose", [parted], perm=perm))
        changed = True
    return changed
