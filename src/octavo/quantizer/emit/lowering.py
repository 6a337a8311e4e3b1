"""Writes the steps that have no weights, in the forms that ONNX Runtime fuses into its integer kernels."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, constant, operand
from octavo.graph.exact.trace import fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from octavo.quantizer.emit.weights import weight_axes
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.network.costs import repeats, rewrite_pays
from octavo.quantizer.network.quantized import QuantParams, sigmoid_reach
from octavo.quantizer.network.steps import Kind, Step, is_awkward_average
from octavo.targets.formats import UINT8


def write_float(writer: Writer, step: Step) -> None:
    has_weights = any(map(weight_axes, step.nodes))
    for value in step.reads:
        writer.as_float(value, guarded=has_weights and any(output in writer.qparams for output in step.outputs))
    if is_awkward_average(step.node):
        # Between a DequantizeLinear and a QuantizeLinear, the runtime would give it the integer kernel after all.
        writer.add("Sum", _apply(writer, step.node, {}), output=str(step.output.name))
    elif step.node.op_type == "HardSigmoid" and writer.scheme.target.clips_hard_gates:
        _clipped_gate(writer, step)
    elif step.gelu and len(step.nodes) > 1:
        _gelu(writer, step)
    elif step.kind is Kind.SWISH and step.node.op_type == "Sigmoid":
        alone = {step.reads[0]: _for_two_readers(writer, step.reads[0])}
        for node in step.nodes:
            writer.copy(node, alone)
    else:
        for node in step.nodes:
            writer.copy(node)
    writer.floats.update(step.outputs)


def _gelu(writer: Writer, step: Step) -> None:
    """With its input halved first, which is the one order that ONNX Runtime also fuses behind a Mul."""
    x = _for_two_readers(writer, step.reads[0])
    gate = writer.add("Add", writer.add("Erf", writer.add("Div", x, np.array(2**0.5, "f4"))), np.ones((), "f4"))
    writer.add("Mul", writer.add("Mul", x, np.array(0.5, "f4")), gate, output=str(step.output.name))


def _for_two_readers(writer: Writer, value: ir.Value) -> str:
    """ONNX Runtime gives each reader its own copy of a DequantizeLinear, and then no longer fuses an activation that
    reads its input twice. It would drop an Identity between them, but it keeps a Sum of one.
    """
    needs_copy = not writer.scheme.target.compiled and writer.made_by(value) == "DequantizeLinear"
    return writer.add("Sum", str(value.name)) if needs_copy else str(value.name)


def _clipped_gate(writer: Writer, step: Step) -> None:
    """A hard sigmoid as `clip(x + 3, 0, 6) / 6`, or the like for its own slope, and then the rest of its step."""
    node = step.node
    slope, offset = np.float32(attribute(node, "alpha", 0.2)), np.float32(attribute(node, "beta", 0.5))
    if slope > 0:
        shifted = writer.add("Add", str(operand(node).name), np.array(offset / slope))
        clipped = writer.add("Clip", shifted, np.zeros((), np.float32), np.array(1 / slope))
        writer.add("Mul", clipped, np.array(slope), output=str(node.outputs[0].name))
    for other in step.nodes[1 if slope > 0 else 0 :]:
        writer.copy(other)


def write_integer(writer: Writer, step: Step) -> None:
    for value in step.reads:
        if value not in step.operands:
            writer.as_float(value)
    if step.kind is Kind.MOVE:
        _move(writer, step)
    elif step.kind is Kind.CLAMP:
        writer.integers[step.output] = writer.as_integers(step.operands[0])
        clamp(writer, step)
    elif step.kind is Kind.SWISH and not writer.qparams[step.operands[0]].uniform:
        _channelwise_swish(writer, step)
    elif step.kind in (Kind.SIGMOID, Kind.SWISH):
        _gate(writer, step)
    else:
        requantize(
            writer, step, _apply(writer, step.node, {value: writer.dequantized(value) for value in step.operands})
        )


def requantize(writer: Writer, step: Step, result: str) -> None:
    """Rounds a step's float result to its scale, within its activation's bounds."""
    if writer.scheme.target.backend == "qdq" and _levels(step, writer.qparams[step.output]) != (0, UINT8.top):
        writer.quantize(_apply(writer, step.nodes[-1], {operand(step.nodes[-1]): result}), step.output)
    else:
        writer.quantize(result, step.output)
        clamp(writer, step)


def clamp(writer: Writer, step: Step) -> None:
    """Mostly nothing to do: a range that ends at the activation's bounds saturates there."""
    low, high = _levels(step, writer.qparams[step.output])
    if (low, high) == (0, UINT8.top):
        return
    if writer.scheme.target.backend == "qdq":
        requantize(writer, step, writer.dequantized(step.output))
    else:
        bounds = writer.level(low), writer.level(high)
        writer.integers[step.output] = writer.add("Clip", writer.integers[step.output], *bounds)


def _levels(step: Step, params: QuantParams) -> tuple[int, int]:
    """The integers at which the step's activation clips."""
    low, high = np.rint(np.array(step.bounds) / params.scale + params.zero).clip(0, UINT8.top)
    return int(low), int(high)


def _apply(writer: Writer, node: ir.Node, inputs: dict[ir.Value, str]) -> str:
    writer.copy(node, inputs, [output := f"octavo/{len(writer.nodes)}"])
    return output


def _gate(writer: Writer, step: Step) -> None:
    """A sigmoid or hard sigmoid, and for a swish the product of its input with that."""
    source, node, scheme = step.operands[0], step.node, writer.scheme
    unit = QuantParams(
        scheme.activations,
        np.array([1 / 127 if scheme.activations.symmetric else 1 / UINT8.top]),
        np.array([128 if scheme.activations.symmetric else 0]),
    )
    params = writer.parameters(unit if step.kind is Kind.SWISH else writer.qparams[step.output])
    slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    if (
        node.op_type == "HardSigmoid"
        and scheme.target.backend == "ort"
        and min(slope, offset) > 0
        and params == writer.parameters(unit)
    ):
        # It has no integer kernel, but it is a sum that saturates at 0 and 1, and Add has one.
        scale, zero = writer.parameters(writer.qparams[source])
        scaled = writer.add("DequantizeLinear", writer.as_integers(source), np.array(scale * slope, np.float32), zero)
        shift = writer.add("DequantizeLinear", writer.level(1), np.array(offset, np.float32), writer.level(0))
        result = writer.add("Add", scaled, shift, name=node.name)
    else:
        result = _apply(writer, node, {source: writer.dequantized(source)})
    gate = writer.add("QuantizeLinear", result, *params)
    if step.kind is Kind.SIGMOID:
        writer.integers[step.output] = gate
    else:
        factors = {source: writer.dequantized(source), node.outputs[0]: writer.add("DequantizeLinear", gate, *params)}
        writer.quantize(_apply(writer, step.nodes[1], factors), step.output)


def _channelwise_swish(writer: Writer, step: Step) -> None:
    """The gate's table knows one scale, so it reads a copy brought to one; the product keeps each channel's own."""
    source, node = step.operands[0], step.node
    batch, channels, height, width = fixed_shape(source) or ()
    params, unit = writer.qparams[source], (np.array(1 / UINT8.top, np.float32), writer.level(0))
    # A broadcast costs a call for each repeat, so whole rows of pixels are multiplied at once.
    pixels = writer.add("Transpose", writer.as_integers(source), perm=TO_CHANNELS_LAST)
    rows = writer.add("Reshape", pixels, np.array([-1, width * channels]))
    ratio = writer.add("Tile", writer.level(np.rint(UINT8.top * params.scales / params.scale)), np.array([width]))

    def times(factor: str) -> str:
        x = writer.add("DequantizeLinear", rows, *writer.parameters(params))
        return writer.add("Mul", x, writer.add("DequantizeLinear", factor, *unit))

    if node.op_type == "Sigmoid":
        reach = np.array(sigmoid_reach(UINT8) / 128, np.float32), writer.level(128)
        x = writer.add("DequantizeLinear", writer.add("QuantizeLinear", times(ratio), *reach), *reach)
        gate = writer.add("QuantizeLinear", writer.add("Sigmoid", x), *unit)
    else:  # in a range that spans its slope, x is its own hard sigmoid
        scale = np.array(1 / (UINT8.top * attribute(node, "alpha", 0.2)), np.float32)
        gate = writer.add(
            "QuantizeLinear", times(ratio), scale, writer.level(round(UINT8.top * attribute(node, "beta", 0.5)))
        )
    product = writer.add("QuantizeLinear", times(gate), *writer.parameters(writer.qparams[step.output]))
    pixels = writer.add("Reshape", product, np.array([batch, height, width, channels]))
    writer.integers[step.output] = writer.add("Transpose", pixels, perm=TO_CHANNELS_FIRST)


def _move(writer: Writer, step: Step) -> None:
    node, plain = step.node, writer.scheme.target.backend == "qdq"
    inputs = {value: writer.dequantized(value) if plain else writer.as_integers(value) for value in step.operands}
    source = inputs[step.operands[0]]
    if node.op_type == "Pad" and not plain:
        fill = writer.level(writer.qparams[step.output].zero)
        names = [writer.add("Pad", source, np.asarray(constant(node, 1)), fill, name=node.name)]
    elif node.op_type == "Resize" and not plain and _pays(writer, step) and (times := repeats(step)):
        names = [_repeat(writer, step, source, times)]
    else:
        names = [f"octavo/{len(writer.nodes)}.{index}" for index in range(len(step.outputs))]
        writer.copy(node, inputs, names)
    for name, value in zip(names, step.outputs, strict=True):
        if plain:
            writer.quantize(name, value)
        else:
            writer.integers[value] = name


def _pays(writer: Writer, step: Step) -> bool:
    return writer.scheme.cpu is not None and rewrite_pays(step, writer.scheme.cpu)


def _repeat(writer: Writer, step: Step, source: str, times: tuple[int, int]) -> str:
    """Resize copies uint8 in NHWC one byte at a time; Expand copies each pixel's channels at once."""
    batch, channels, height, width = fixed_shape(step.operands[0]) or ()
    spaced = np.array([-1, 1, width, 1, channels])
    pixels = writer.add("Reshape", writer.add("Transpose", source, perm=TO_CHANNELS_LAST), spaced)
    repeated = writer.add("Expand", pixels, np.array([1, times[0], 1, times[1], 1]), name=step.node.name)
    joined = writer.add("Reshape", repeated, np.array([batch, height * times[0], width * times[1], channels]))
    return writer.add("Transpose", joined, perm=TO_CHANNELS_FIRST)
