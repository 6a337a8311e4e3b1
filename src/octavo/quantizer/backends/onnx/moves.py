"""For a runtime that itself carries integers through the operators that only copy them.

Other runtimes need a QuantizeLinear and a DequantizeLinear behind each such operator to keep it in integers. OpenVINO
would run that pair as one more pass over the tensor.
"""

import onnx_ir as ir

from octavo.graph.exact.edit import attribute, constant, made_by, nodes_of, operand, replace

_MOVES = ("Split", "Slice", "Concat", "MaxPool", "Resize")


def drop_roundings_after_moves(graph: ir.Graph) -> None:
    for dequantize in nodes_of(graph, "DequantizeLinear"):
        quantize, grid = made_by(operand(dequantize), "QuantizeLinear"), _grid(dequantize)
        if not quantize or grid is None or _grid(quantize) != grid:
            continue
        if made_by(operand(quantize), *_MOVES) and _lies_on(operand(quantize), grid):
            replace(dequantize.outputs[0], operand(quantize))


def _grid(node: ir.Node) -> tuple[float, int] | None:
    """The one scale and zero point of a conversion."""
    scale, zero = constant(node, 1), constant(node, 2)
    return None if scale is None or zero is None or scale.size > 1 else (scale.item(), zero.item())


def _lies_on(value: ir.Value, grid: tuple[float, int]) -> bool:
    """Whether all its values are copies of ones that were dequantized with this scale and zero point."""
    if node := made_by(value, "DequantizeLinear"):
        return _grid(node) == grid
    node = made_by(value, *_MOVES)
    if node is None or attribute(node, "mode", "nearest") != "nearest":
        return False
    return all(_lies_on(each, grid) for each in (node.inputs if node.op_type == "Concat" else node.inputs[:1]) if each)
