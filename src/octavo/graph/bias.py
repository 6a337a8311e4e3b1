"""Gives each Gemm a bias with one axis, as per-channel quantizers expect."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.graph.walk import add_constant, array


def flatten_biases(model: ir.Model) -> bool:
    changed = False
    for node in model.graph.all_nodes():
        if node.op_type != "Gemm" or len(node.inputs) < 3:
            continue
        weight, bias = array(node.inputs[1]), array(node.inputs[2])
        if weight is None or bias is None or bias.shape[:-1] not in ((), (1,)):
            continue
        columns = weight.shape[0 if node.attributes.get_int("transB", 0) else 1]
        if bias.shape != (columns,):
            assert isinstance(node.graph, ir.Graph)
            row = np.broadcast_to(bias.ravel(), columns).copy()
            node.replace_input_with(2, add_constant(node.graph, f"{node.name}.bias", row))
            changed = True
    common.RemoveUnusedNodesPass()(model)
    return changed
