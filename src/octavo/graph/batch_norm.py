"""Folds batch normalisation into the layer before it.

onnxscript's rules for this lose the layer's name, skip layers that share their weights, and compute in float32.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.graph.walk import add_constant, array


def fold_batch_norm(model: ir.Model) -> bool:
    folded = [_fold(node) for node in list(model.graph.all_nodes()) if node.op_type == "BatchNormalization"]
    common.RemoveUnusedNodesPass()(model)
    return any(folded)


def _fold(norm: ir.Node) -> bool:
    source, graph = norm.inputs[0], norm.graph
    if source is None or len(source.uses()) > 1 or source.is_graph_output() or len(norm.outputs) > 1:
        return False
    layer = source.producer()
    if layer is None or layer.op_type not in ("Conv", "ConvTranspose", "Gemm") or layer.graph is not graph:
        return False
    arrays = [array(value) for value in (*norm.inputs[1:], *layer.inputs[1:]) if value is not None]
    known = [x.astype(np.float64) for x in arrays if x is not None and x.dtype == np.float32]
    if len(known) < len(arrays):
        return False
    gamma, beta, mean, variance, weight, *bias = known
    scale = gamma / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    shift = (sum(bias) * layer.attributes.get_float("beta", 1.0) - mean) * scale + beta
    if layer.op_type == "ConvTranspose":  # [inputs, outputs of a group, ...]
        groups = layer.attributes.get_int("group", 1)
        grouped = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].size)
        weight = (grouped * scale.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    elif layer.op_type == "Gemm" and not layer.attributes.get_int("transB", 0):
        weight = weight * scale
    else:
        weight = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    assert isinstance(graph, ir.Graph)
    # New tensors, since another node may share the old ones.
    layer.resize_inputs(3)
    layer.replace_input_with(1, add_constant(graph, f"{layer.name}.weight", weight.astype(np.float32)))
    layer.replace_input_with(2, add_constant(graph, f"{layer.name}.bias", shift.astype(np.float32)))
    layer.attributes.pop("beta", None)
    ir.convenience.replace_nodes_and_values(graph, layer, [norm], [], norm.outputs, [source])
    return True
