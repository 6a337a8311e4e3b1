"""For a target that computes in integers alone: every step writes integers, and little is left to its host."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, operand, scalar_operand, variables
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import array
from octavo.quantizer.network.steps import Kind, Step, mark_last

# What NPUs run in integers, though the CPU targets don't. In a QDQ file, these need only a pair on either side.
MOVES = frozenset(
    {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Slice", "Split", "Gather", "Concat"}
    | {"Expand", "Tile", "DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool"}
)
PLAIN = frozenset(
    {"Add", "Sub", "Mul", "Div", "Min", "Max", "MatMul", "Concat", "Pad", "Abs", "Neg", "Softmax"}
    | {"Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "HardSigmoid", "Tanh", "Softplus", "Gelu"}
    | {"ReduceMean", "ReduceMax", "ReduceSum", "GlobalAveragePool", "LayerNormalization", "InstanceNormalization"}
)


def keep_in_integers(steps: Sequence[Step], *, in_qdq: bool) -> None:
    """Changes the steps. After the last layers, the host takes over where the decoding starts."""
    mark_last(
        steps, lambda step: bool(step.layer) or (is_other_convolution(step.node) and (in_qdq or _in_tflite(step)))
    )
    on_host: set[ir.Value] = set()
    for step in steps:
        is_layer = step.layer is not None or is_other_convolution(step.node)
        if step.kind is Kind.LAYER_TO_FLOAT:
            step.kind = Kind.LAYER_TO_INTEGERS
        elif step.kind is Kind.FLOAT and _is_bilinear(step.node):
            step.kind, step.operands = Kind.MOVE, [operand(step.node)]
        elif step.kind is Kind.FLOAT and step.layer is None and (is_layer or not step.last):
            step.kind = _integer_kind(step) if in_qdq or _in_tflite(step) else Kind.FLOAT
            step.operands = [] if step.kind is Kind.FLOAT else list(filter(is_float, step.reads))
        if step.last and not is_layer and (_starts_decoding(step) or not on_host.isdisjoint(step.operands)):
            step.leave_in_float()
            on_host.update(step.outputs)


def is_other_convolution(node: ir.Node) -> bool:
    """A transposed, 1-D or 3-D one with constant weights. Those are rounded to the nearest integers, and not fitted."""
    if node.op_type not in ("Conv", "ConvTranspose") or variables(node) != [node.inputs[0]]:
        return False
    return node.op_type == "ConvTranspose" or len(dims(operand(node, 1))) != 4


def _in_tflite(step: Step) -> bool:
    """Whether it is one of the few such operators that a `.tflite` file holds in integers."""
    node = step.node
    if len(variables(node)) != 1 or len(dims(variables(node)[0])) != 4:
        return node.op_type == "Tanh"
    if node.op_type == "ConvTranspose":
        return bool(attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1})
    return node.op_type in ("Tanh", "PRelu", "Add", "Sub", "Mul")


def _integer_kind(step: Step) -> Kind:
    node, sources = step.node, list(filter(is_float, step.reads))
    constants = [x for value in node.inputs if (x := array(value)) is not None and x.dtype.kind == "f"]
    sound = all(is_float(value) and dims(value) and 0 not in dims(value) for value in (*sources, *step.outputs))
    if not (sources and sound and all(x.size and np.isfinite(x).all() for x in constants)):
        return Kind.FLOAT
    if node.op_type == "Div" and not step.gelu and not scalar_operand(node):  # a rounded divisor could be 0
        return Kind.FLOAT
    if node.op_type in MOVES and not constants:
        return Kind.MOVE
    return Kind.PLAIN if step.gelu or node.op_type in PLAIN or is_other_convolution(node) else Kind.FLOAT


def _starts_decoding(step: Step) -> bool:
    """Boxes and scores can't share one scale, so the host takes a last Concat, and what only leads to it."""
    leads_on = step.kind in (Kind.SIGMOID, Kind.MOVE) and not any(value.is_graph_output() for value in step.outputs)
    return step.kind is Kind.FLOAT or step.node.op_type == "Concat" or leads_on


def _is_bilinear(node: ir.Node) -> bool:
    """Such a Resize averages neighbours within a channel, so its output fits its input's scales."""
    if node.op_type != "Resize" or attribute(node, "mode") != "linear":
        return False
    source, fills_in = operand(node), attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    only_input = [value for value in variables(node) if is_float(value)] == [source]
    return only_input and not fills_in and len(dims(source)) == 4 and dims(source)[:2] == dims(node.outputs[0])[:2]
