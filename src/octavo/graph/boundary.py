"""What a graph does to its input first, and to each output last. That says how to feed it, and how to read it."""

from typing import Literal

import numpy as np
import onnx_ir as ir

from octavo.core.arrays import Array
from octavo.graph.walk import array, inputs

# "pixels": it scales or centres values from 0 to 255. "shares": it does so to values from 0 to 1.
Normalises = Literal["pixels", "shares"]

# These move values about or change their type, and leave their range as it is.
_MOVING = {
    *("Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather"),
    *("Resize", "Upsample", "Pad", "QuantizeLinear", "DequantizeLinear"),
}
# Scalings of pixels divide by 255, by 127.5 or by a deviation near 58, and a mean of pixels is near 120.
_PIXEL_DIVISORS, _PIXEL_MEANS = (30, 300), (30, 255)


def last_operators(model: ir.Model) -> dict[str, str]:
    """For each output, the type of the last node that computed its values."""
    found = {}
    for output in model.graph.outputs:
        node = output.producer()
        while node and node.op_type in _MOVING and node.inputs[0]:
            node = node.inputs[0].producer()
        if node:
            found[str(output.name)] = node.op_type.removeprefix("QLinear")
    return found


def normalises(model: ir.Model) -> Normalises | None:
    """Which range the graph's own `(x - mean) * scale` is meant for, where it begins with one."""
    value, scale, shift = inputs(model)[0], 1.0, 0.0
    while len(readers := [node for node in value.consumers() if node.op_type != "Shape"]) == 1:
        (node,) = readers
        if step := _affine(node, value):
            scale, shift = scale * step[0], shift * step[0] + step[1]
        elif node.op_type not in _MOVING:
            break
        value = node.outputs[0]
    if not value.uses() or scale <= 0:  # the scaling is all that the graph does
        return None
    mean = -shift / scale
    if _PIXEL_DIVISORS[0] <= 1 / scale <= _PIXEL_DIVISORS[1] or _PIXEL_MEANS[0] <= mean <= _PIXEL_MEANS[1]:
        return "pixels"
    return "shares" if scale >= 100 or (scale > 1 and 0.1 <= mean < 1) else None


def _constant(value: ir.Value | None) -> Array | None:
    """Exporters often leave the nodes that give a mean its shape or type."""
    while value and (node := value.producer()) and node.op_type in ("Cast", "Identity", "Reshape", "Unsqueeze"):
        value = node.inputs[0]
    return array(value)


def _affine(node: ir.Node, value: ir.Value) -> tuple[float, float] | None:
    """The factor and the addend that the node applies to `value`, each averaged over the channels."""
    others = [_constant(each) for each in node.inputs if each is not value]
    numbers = [float(np.mean(x, dtype=np.float64)) for x in others if x is not None and x.size]
    if not numbers or len(numbers) < len(others):
        return None
    match node.op_type:
        case "Mul":
            return numbers[0], 0
        case "Add":
            return 1, numbers[0]
        case "Sub" if node.inputs[0] is value:
            return 1, -numbers[0]
        case "Div" if node.inputs[0] is value and numbers[0]:
            return 1 / numbers[0], 0
        case "BatchNormalization" if numbers[3] > 0:  # its statistics are those of the inputs that it was trained on
            return numbers[3] ** -0.5, -numbers[2] * numbers[3] ** -0.5
    return None
