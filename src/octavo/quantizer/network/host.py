"""For a target that computes in integers alone: every layer writes integers, and little is left to its host."""

from collections.abc import Sequence

import onnx_ir as ir

from octavo.graph.exact.edit import attribute, operand, variables
from octavo.graph.exact.trace import dims, is_float
from octavo.quantizer.network.steps import Kind, Step


def keep_in_integers(steps: Sequence[Step]) -> None:
    """Changes the steps. After the last layers, the host takes over where the decoding starts."""
    on_host: set[ir.Value] = set()
    for step in steps:
        if step.kind is Kind.LAYER_TO_FLOAT:
            step.kind = Kind.LAYER_TO_INTEGERS
        elif step.kind is Kind.FLOAT and _is_bilinear(step.node):
            step.kind, step.operands = Kind.MOVE, [operand(step.node)]
        if step.last and step.layer is None and (_starts_decoding(step) or not on_host.isdisjoint(step.operands)):
            step.leave_in_float()
            on_host.update(step.outputs)


def _starts_decoding(step: Step) -> bool:
    """What a last Concat joins, such as boxes and scores, can't share one scale. Sigmoids and copies on the way
    to it go with it.
    """
    leads_on = step.kind in (Kind.SIGMOID, Kind.MOVE) and not any(value.is_graph_output() for value in step.outputs)
    return step.kind is Kind.FLOAT or step.node.op_type == "Concat" or leads_on


def _is_bilinear(node: ir.Node) -> bool:
    """Such a Resize averages neighbours within a channel, so its output fits its input's scales."""
    if node.op_type != "Resize" or attribute(node, "mode") != "linear":
        return False
    source, fills_in = operand(node), attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    only_input = [value for value in variables(node) if is_float(value)] == [source]
    return only_input and not fills_in and len(dims(source)) == 4 and dims(source)[:2] == dims(node.outputs[0])[:2]
