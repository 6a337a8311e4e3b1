"""Writes an integer step, in a form that ONNX Runtime fuses into one of its kernels."""

import numpy as np

from octavo.graph.exact.edit import attribute, constant
from octavo.graph.exact.trace import fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from octavo.quantizer.backends.onnx.layers import end_in_float
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.backends.ort.layers import integer_conv, integer_product, level
from octavo.quantizer.backends.ort.pixels import pixel_conv
from octavo.quantizer.network.costs import repeats, rewrite_pays
from octavo.quantizer.network.quantized import QuantParams, Rounded, sigmoid_reach
from octavo.quantizer.network.steps import Kind, Step
from octavo.targets.formats import UINT8


def write_integer(writer: Writer, step: Step, rounded: Rounded | None) -> None:
    layer, stem = step.layer, writer.network.pixel_stem
    if layer and rounded and step.kind is Kind.LAYER_TO_FLOAT:
        end_in_float(writer, step, integer_product(writer, layer, rounded))
        return
    if rounded and stem and stem.node is step.node:
        writer.integers[step.output] = pixel_conv(writer, step, rounded, stem)
    elif layer and rounded:
        writer.integers[step.output] = integer_conv(writer, step, layer, rounded)
    elif step.kind in (Kind.MOVE, Kind.CLAMP):
        writer.integers.update(zip(step.outputs, _move(writer, step), strict=True))
    elif step.kind is Kind.SWISH and not writer.params[step.operands[0]].uniform:
        _channelwise_swish(writer, step)
    elif step.kind in (Kind.SIGMOID, Kind.SWISH):
        writer.end_gate(step, _gate(writer, step))
    else:
        (result,) = writer.apply(step.node, {value: writer.dequantized(value) for value in step.operands})
        writer.quantize(result, step.output)
    if bounds := writer.params[step.output].clipped_at(step.bounds):
        writer.integers[step.output] = writer.add("Clip", writer.integers[step.output], *map(level, bounds))


def _gate(writer: Writer, step: Step) -> str:
    """A hard sigmoid has no integer kernel. But it is a sum that saturates at 0 and 1, and Add has one."""
    source, node, unit = step.operands[0], step.node, writer.parameters(QuantParams.unit(UINT8))
    saturates = step.kind is Kind.SWISH or writer.parameters(writer.params[step.output]) == unit
    slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    if node.op_type != "HardSigmoid" or min(slope, offset) <= 0 or not saturates:
        return writer.apply(node, {source: writer.dequantized(source)})[0]
    scale, zero = writer.parameters(writer.params[source])
    scaled = writer.add("DequantizeLinear", writer.as_integers(source), np.array(scale * slope, np.float32), zero)
    shift = writer.add("DequantizeLinear", level(1), np.array(offset, np.float32), level(0))
    return writer.add("Add", scaled, shift, name=node.name)


def _channelwise_swish(writer: Writer, step: Step) -> None:
    """The gate's table knows one scale, so it reads a copy brought to one; the product keeps each channel's own."""
    source, node = step.operands[0], step.node
    batch, channels, height, width = fixed_shape(source) or ()
    params, unit = writer.params[source], (np.array(1 / UINT8.top, np.float32), level(0))
    # A broadcast costs a call for each repeat, so whole rows of pixels are multiplied at once.
    pixels = writer.add("Transpose", writer.as_integers(source), perm=TO_CHANNELS_LAST)
    rows = writer.add("Reshape", pixels, np.array([-1, width * channels]))
    ratio = writer.add("Tile", level(np.rint(UINT8.top * params.scales / params.scale)), np.array([width]))

    def times(factor: str) -> str:
        x = writer.add("DequantizeLinear", rows, *writer.parameters(params))
        return writer.add("Mul", x, writer.add("DequantizeLinear", factor, *unit))

    if node.op_type == "Sigmoid":
        reach = np.array(sigmoid_reach(UINT8) / UINT8.middle, np.float32), level(UINT8.middle)
        x = writer.add("DequantizeLinear", writer.add("QuantizeLinear", times(ratio), *reach), *reach)
        gate = writer.add("QuantizeLinear", writer.add("Sigmoid", x), *unit)
    else:  # in a range that spans its slope, x is its own hard sigmoid
        scale = np.array(1 / (UINT8.top * attribute(node, "alpha", 0.2)), np.float32)
        gate = writer.add("QuantizeLinear", times(ratio), scale, level(round(UINT8.top * attribute(node, "beta", 0.5))))
    product = writer.add("QuantizeLinear", times(gate), *writer.parameters(writer.params[step.output]))
    pixels = writer.add("Reshape", product, np.array([batch, height, width, channels]))
    writer.integers[step.output] = writer.add("Transpose", pixels, perm=TO_CHANNELS_FIRST)


def _move(writer: Writer, step: Step) -> list[str]:
    node, cpu, inputs = step.node, writer.scheme.cpu, {value: writer.as_integers(value) for value in step.operands}
    source = inputs[step.operands[0]]
    if step.kind is Kind.CLAMP:
        return [source]
    if node.op_type == "Pad":
        fill = level(writer.params[step.output].zero)
        return [writer.add("Pad", source, np.asarray(constant(node, 1)), fill, name=node.name)]
    if node.op_type == "Resize" and cpu and rewrite_pays(step, cpu) and (times := repeats(step)):
        return [_repeat(writer, step, source, times)]
    return writer.apply(node, inputs)


def _repeat(writer: Writer, step: Step, source: str, times: tuple[int, int]) -> str:
    """Resize copies uint8 in NHWC one byte at a time; Expand copies each pixel's channels at once."""
    batch, channels, height, width = fixed_shape(step.operands[0]) or ()
    spaced = np.array([-1, 1, width, 1, channels])
    pixels = writer.add("Reshape", writer.add("Transpose", source, perm=TO_CHANNELS_LAST), spaced)
    repeated = writer.add("Expand", pixels, np.array([1, times[0], 1, times[1], 1]), name=step.node.name)
    joined = writer.add("Reshape", repeated, np.array([batch, height * times[0], width * times[1], channels]))
    return writer.add("Transpose", joined, perm=TO_CHANNELS_FIRST)
