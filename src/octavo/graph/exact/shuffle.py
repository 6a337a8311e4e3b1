"""A pixel shuffle as two transposes of one axis each. ONNX Runtime takes any other transpose one value at a time."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, insert, nodes_of, operand, replace, variables
from octavo.graph.exact.trace import fixed_shape

SHUFFLE = [0, 1, 4, 2, 5, 3]  # from (batch, channels, down, across, height, width)


def split_pixel_shuffles(graph: ir.Graph) -> bool:
    changed = False
    for node in nodes_of(graph, "Transpose", "DepthToSpace"):
        sizes, after = _sizes(node), fixed_shape(node.outputs[0])
        if sizes is None or after is None or min(sizes) < 1:
            continue
        down, across, height, width = sizes
        x = insert(node, "Reshape", [operand(node), np.array([-1, across, height * width])])
        x = insert(node, "Transpose", [x], perm=[0, 2, 1])
        x = insert(node, "Reshape", [x, np.array([-1, down, height, width, across])])
        x = insert(node, "Transpose", [x], perm=[0, 2, 1, 3, 4])
        replace(node.outputs[0], insert(node, "Reshape", [x, np.array(after)]))
        changed = True
    return changed


def _sizes(node: ir.Node) -> tuple[int, ...] | None:
    """The block's height and width, then the input's. None where the node is no pixel shuffle."""
    before = fixed_shape(operand(node)) if operand(node) in variables(node) else None
    if before is None:
        return None
    if node.op_type == "Transpose":
        return before[2:] if list(attribute(node, "perm", [])) == SHUFFLE else None
    block = attribute(node, "blocksize")
    by_channel = attribute(node, "mode") == "CRD" or before[1] == block**2  # with one output, both orders are the same
    return (block, block, *before[2:]) if by_channel else None
