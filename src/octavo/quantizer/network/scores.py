"""Finds the tensors that only a sigmoid reads in the end, such as a detector's class scores.

A box decoder first joins the scores with the boxes, reshapes them, and parts them again. So a mask of the tensor's
values follows them through those operators.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array, attribute, operand
from octavo.graph.exact.trace import dims

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


def ends_in_sigmoid(value: ir.Value) -> bool:
    return bool(value.uses()) and _only_to_sigmoids(value, np.ones(dims(value), bool))


def _only_to_sigmoids(value: ir.Value, mask: Array) -> bool:
    if not mask.any():
        return True
    readers = [node for node in value.consumers() if node.op_type not in ("Sigmoid", "Shape")]
    if value.is_graph_output():
        return False
    for node in readers:
        moved = list(_moved(node, value, mask)) if node.graph is value.graph else []
        if not moved or not all(map(_only_to_sigmoids, node.outputs, moved)):
            return False
    return True


def _moved(node: ir.Node, value: ir.Value, mask: Array) -> Iterator[Array]:
    """The mask of each of the node's outputs. There is none where the node does more than move values."""
    op, axis = node.op_type, attribute(node, "axis", 0)
    if op in RESHAPES:
        yield mask.reshape(dims(node.outputs[0]))
    elif op == "Transpose":
        yield mask.transpose(attribute(node, "perm"))
    elif op == "Concat":
        parts = [operand(node, index) for index in range(len(node.inputs))]
        yield np.concatenate([mask if part is value else np.zeros(dims(part), bool) for part in parts], axis)
    elif op == "Split":
        yield from np.split(mask, np.cumsum([dims(part)[axis] for part in node.outputs[:-1]]), axis)
