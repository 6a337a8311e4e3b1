"""Checks a finished file: on x86 without VNNI, can two neighbouring uint8 × int8 products overflow 16 bits?"""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array, attribute, constant, made_by, operand
from octavo.targets.formats import PAIR_LIMIT


def saturating_layers(model: ir.Model) -> list[str]:
    """Empty for a file that gives the same answers with and without VNNI."""
    return [str(node.name) for node in model.graph if (rows := _rows(node)) is not None and saturates(rows)]


def saturates(weights: Array) -> bool:
    """Whether some uint8 input makes a pair of these int8 weights overflow 16 bits."""
    wide, starts = weights.astype(np.int16), np.arange(0, weights.shape[-1], 2)
    return any(np.add.reduceat(side.clip(min=0), starts, axis=-1).max() > PAIR_LIMIT for side in (wide, -wide))


def _rows(node: ir.Node) -> Array | None:
    """An integer layer's int8 weights, each output's in the order in which the kernel pairs them."""
    weight = None
    if node.op_type in ("QLinearConv", "QLinearMatMul"):
        weight = constant(node, 3)
    elif node.op_type in ("ConvInteger", "MatMulInteger"):
        weight = constant(node, 1)
    elif node.op_type in ("Conv", "Gemm", "MatMul") and (source := made_by(operand(node, 1), "DequantizeLinear")):
        weight = constant(source, 0)
    if weight is None or weight.dtype != np.int8:
        return None
    if "Conv" not in node.op_type:
        return weight if attribute(node, "transB", 0) else weight.swapaxes(-1, -2)
    if weight.shape[:2] == (attribute(node, "group", 1), 1) and len(weight) > 1:
        return None  # depthwise kernels widen each product
    return np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
