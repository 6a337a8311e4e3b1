"""Replaces sizes that the graph computes at each run, but that never change, by constants."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, constant, insert, nodes_of, operand, replace, set_constant, variables
from octavo.graph.exact.trace import dims, fixed_shape

AXES_AS_INPUT = {"ReduceMax": 18}  # from this opset on


def fix_resize_scales(graph: ir.Graph) -> bool:
    """Whole, constant scales let Resize run in the convolutions' own layout."""
    changed = False
    for node in nodes_of(graph, "Resize"):
        before, after = fixed_shape(operand(node)), fixed_shape(node.outputs[0])
        scales = constant(node, 2)
        if before is None or after is None or (scales is not None and scales.size) or "axes" in node.attributes:
            continue
        if any(b % a for a, b in zip(before, after, strict=True)) or len(before) != 4 or before[:2] != after[:2]:
            continue
        if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
            continue
        attributes = {name: item.value for name, item in node.attributes.items() if name != "keep_aspect_ratio_policy"}
        ratios = np.array([b // a for a, b in zip(before, after, strict=True)], np.float32)
        replace(node.outputs[0], insert(node, "Resize", [operand(node), None, ratios], **attributes))
        changed = True
    return changed


def name_flattens(graph: ir.Graph) -> bool:
    """A Reshape or Squeeze of pooled channels to a matrix as Flatten, which holds no channel count."""
    changed = False
    for node in nodes_of(graph, "Reshape", "Squeeze"):
        before = fixed_shape(operand(node)) if operand(node) in variables(node) else None
        if before is not None and before[2:] == (1, 1) and fixed_shape(node.outputs[0]) == before[:2]:
            replace(node.outputs[0], insert(node, "Flatten", [operand(node)]))
            changed = True
    return changed


def spell_out_axes(graph: ir.Graph) -> bool:
    """Gives a Pad or Resize a number for every axis. Where it lists only some, ONNX Runtime can't change its layout."""
    changed = False
    for node in nodes_of(graph, "Pad", "Resize"):
        is_pad, rank = node.op_type == "Pad", len(dims(operand(node)))
        axes, index = (constant(node, 3), 1) if is_pad else (attribute(node, "axes"), 2)
        if axes is None or (given := constant(node, index)) is None or not given.size:
            continue
        whole = np.zeros((2, rank), given.dtype) if is_pad else np.ones((1, rank), given.dtype)
        whole[:, list(axes)] = given.reshape(len(whole), -1)
        set_constant(node, index, whole.ravel())
        node.attributes.pop("axes", None)
        node.resize_inputs(3)
        changed = True
    return changed
