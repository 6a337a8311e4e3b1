"""A step of the kind PLAIN in a QDQ file: its own nodes, with every operand and constant from a DequantizeLinear."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array, attribute, constant, operand
from octavo.graph.walk import array
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.fitting.rounding import LARGEST_BIAS
from octavo.quantizer.network.host import is_other_convolution
from octavo.quantizer.network.quantized import QuantParams, stored_weights
from octavo.quantizer.network.steps import Step
from octavo.quantizer.planning.scales import cover
from octavo.targets.formats import Format

SETTINGS = ("Clip", "Pad")  # the constants of these are no operands


def write_plain(writer: Writer, step: Step) -> None:
    node, names = step.node, {value: writer.dequantized(value) for value in step.operands}
    if is_other_convolution(node):
        names |= _weights(writer, node)
    elif not step.gelu and node.op_type not in SETTINGS:
        for value in filter(None, node.inputs):
            if (content := array(value)) is not None and content.dtype.kind == "f":
                names[value] = _rounded(writer, content, writer.params[step.output].format)
    for each in step.nodes:
        names |= zip(each.outputs, writer.apply(each, names), strict=False)
    for value in step.outputs:
        writer.quantize(names[value], value)


def _rounded(writer: Writer, content: Array, format: Format) -> str:
    (scale,), zero = cover([min(content.min(), 0)], [max(content.max(), 0)], format)
    params = QuantParams(format, np.array([scale]), np.array([zero]))
    integers = params.stored(np.clip(np.rint(content / params.scale) + zero, 0, format.top))
    return writer.add("DequantizeLinear", integers, *writer.parameters(params))


def _weights(writer: Writer, node: ir.Node) -> dict[ir.Value, str]:
    """A transposed convolution has its outputs on the second axis, where all its groups share their scales."""
    weight, bias, format = np.asarray(constant(node, 1)), constant(node, 2), writer.scheme.weights
    axis, input_scale = int(node.op_type == "ConvTranspose"), writer.params[operand(node)].scale
    repeats, others = attribute(node, "group", 1) ** axis, tuple(i for i in range(weight.ndim) if i != axis)
    scales = np.maximum(abs(weight).max(others) / format.largest, 1e-12)
    if bias is not None:
        scales = np.maximum(scales, abs(bias).reshape(repeats, -1).max(axis=0) / (input_scale * LARGEST_BIAS))
    scales = np.asarray(scales if writer.scheme.per_channel else scales.max(), np.float32)
    integers = np.rint(weight / (np.expand_dims(scales, others) if scales.ndim else scales))
    stored, zeros = stored_weights(integers, format), stored_weights(np.zeros_like(scales), format)
    names = {operand(node, 1): writer.add("DequantizeLinear", stored, scales, zeros, axis=axis)}
    if bias is not None:
        steps = np.asarray((np.tile(scales, repeats) if scales.ndim else scales) * np.float32(input_scale))
        names[operand(node, 2)] = writer.add("DequantizeLinear", np.rint(bias / steps).astype(np.int32), steps, axis=0)
    return names
