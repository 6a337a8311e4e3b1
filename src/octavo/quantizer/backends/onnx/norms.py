"""Folds the scale and shift that follow a LayerNormalization into its own, where they cost nothing."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, constant, nodes_of, only_user, operand, replace, set_constant


def fold_into_norms(graph: ir.Graph) -> None:
    for norm in nodes_of(graph, "LayerNormalization"):
        scale, bias = constant(norm, 1), constant(norm, 2)
        if scale is None or scale.ndim != 1 or attribute(norm, "axis", -1) != -1:
            continue
        if bias is None and any(norm.inputs[2:]):
            continue
        value, axes_behind = norm.outputs[0], 0  # how many axes come after the normalised one
        if (mover := only_user(value, "Transpose")) and (perm := list(attribute(mover, "perm", ()))):
            value, axes_behind = mover.outputs[0], len(perm) - 1 - perm.index(len(perm) - 1)
        shift = np.zeros_like(scale) if bias is None else bias
        while (user := only_user(value, "Mul", "Add")) and operand(user) is value:
            term = constant(user, 1)
            if term is None or term.shape != (len(scale), *[1] * axes_behind) or user.outputs[0].is_graph_output():
                break
            term = term.ravel()
            scale, shift = (scale * term, shift * term) if user.op_type == "Mul" else (scale, shift + term)
            set_constant(norm, 1, scale)
            set_constant(norm, 2, shift)
            replace(user.outputs[0], value)
