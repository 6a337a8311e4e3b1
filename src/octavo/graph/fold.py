"""Computes once what does not depend on the input, and drops nodes that do nothing."""

import math
import sys

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from octavo.graph.walk import array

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
