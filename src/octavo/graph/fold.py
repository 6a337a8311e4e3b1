"""Folds what does not depend on the input: constants, nodes that do nothing, and batch normalisation."""

import math
import sys

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from octavo.graph.walk import add_constant, array

_MOST_ROUNDS = 4
_RULES = (
    rules.no_op_cast_rule,
    rules.no_op_expand_rule,
    rules.no_op_transpose_rule,
    rules.transpose_transpose_rule,
    rules.mul_by_1_rule,
    rules.div_by_1_rule,
    rules.add_0_rule,
    rules.sub_0_rule,
)


def fold_constants(model: ir.Model) -> bool:
    clean = ir.passes.Sequential(
        rewriter.RewritePass(_RULES),
        common.IdentityEliminationPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.RemoveUnusedNodesPass(),
    )
    for rounds in range(_MOST_ROUNDS):
        try:
            folded = optimizer.fold_constants(
                model,
                onnx_shape_inference=True,
                input_size_limit=sys.maxsize,
                output_size_limit=2**18,  # a larger result is kept only where it replaces inputs as large
                should_fold=_is_small_fill,
            )
        except RuntimeError as error:
            raise ir.passes.PassError(str(error)) from error
        if not clean(model).modified and not folded.modified:
            return rounds > 0
    return True


def _is_small_fill(node: ir.Node) -> bool | None:
    """Old exporters spell zero biases and paddings as ConstantOfShape, which the optimizer leaves by default."""
    shape = array(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and math.prod(shape.tolist()) <= 2**18 else None


def fold_batch_norm(model: ir.Model) -> bool:
    """onnxscript's rules for this lose the layer's name, skip layers that share weights, and compute in float32."""
    folded = [_fold_norm(node) for node in list(model.graph.all_nodes()) if node.op_type == "BatchNormalization"]
    common.RemoveUnusedNodesPass()(model)
    return any(folded)


def _fold_norm(norm: ir.Node) -> bool:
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
