"""A faster form of the weighted mean of a softmax, by which YOLO's decoders turn a few bins into a distance.

Runtimes take a softmax row by row, and here there are thousands of rows of about 16 values. Spelled out, each operator
runs along the long axis instead. On ONNX Runtime that takes a twelfth of the time.
"""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import attribute, insert, made_by, nodes_of, only_user, operand, replace
from octavo.graph.exact.shapes import AXES_AS_INPUT


def spell_out_expectations(graph: ir.Graph) -> bool:
    changed = False
    for conv in filter(None, map(Conv.of, nodes_of(graph, "Conv"))):
        takes_mean = conv.weight.size == conv.weight.shape[1] and conv.window.strides == (1, 1) and not conv.may_pad
        if takes_mean and (found := _logits(operand(conv.node))):
            replace(conv.node.outputs[0], _expectation(graph, conv, *found))
            changed = True
    return changed


def _logits(shares: ir.Value) -> tuple[ir.Value, list[int]] | None:
    """What a softmax over the channels reads, ahead of any transposes, and which of its axes each of `shares` is."""
    value, perm, softmaxes = shares, [0, 1, 2, 3], 0
    while (node := made_by(value, "Transpose", "Softmax")) and only_user(value):
        if node.op_type == "Transpose":
            perm = [attribute(node, "perm", (3, 2, 1, 0))[axis] for axis in perm]
        elif softmaxes or attribute(node, "axis", -1) % 4 != perm[1]:
            break
        else:
            softmaxes += 1
        value = operand(node)
    return (value, perm) if softmaxes else None


def _expectation(graph: ir.Graph, conv: Conv, logits: ir.Value, perm: list[int]) -> ir.Value:
    node, axes = conv.node, np.array(perm[1:2])
    if graph.opset_imports[""] >= AXES_AS_INPUT["ReduceMax"]:
        largest = insert(node, "ReduceMax", [logits, axes])
    else:
        largest = insert(node, "ReduceMax", [logits], axes=perm[1:2])
    powers = insert(node, "Exp", [insert(node, "Sub", [logits, largest])])
    # The shares add up to 1, so the bias can go into the weights.
    weighted = insert(node, "Mul", [powers, (conv.weight + conv.bias).transpose(np.argsort(perm))])
    mean = insert(node, "Div", [insert(node, "ReduceSum", [each, axes]) for each in (weighted, powers)])
    return insert(node, "Transpose", [mean], perm=perm)
