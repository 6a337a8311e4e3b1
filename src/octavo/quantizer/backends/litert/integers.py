"""Writes an integer step, by the rules of LiteRT's quantization specification."""

import numpy as np

from octavo.graph.exact.edit import Array, attribute
from octavo.graph.probe import CheckFailed
from octavo.quantizer.backends.litert.elementwise import broadcast, clamp, in_blocks, pixels_at_once, unary
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Scale, Tensor, View, constant
from octavo.quantizer.backends.litert.products import apply_layer, rows_times
from octavo.quantizer.backends.litert.windows import POINT, like, slide
from octavo.quantizer.backends.litert.writer import Writer, is_hard_swish, scale_of
from octavo.quantizer.network.layers import WeightLayer
from octavo.quantizer.network.quantized import Rounded, sigmoid_reach
from octavo.quantizer.network.steps import Kind, Step

SIGMOID = Scale.of(1 / 256, -128)  # which the specification fixes for a sigmoid's output
TANH = Scale.of(1 / 128)  # likewise
UNIT = Scale.of(1 / 255, -128)


def add_integer(writer: Writer, step: Step) -> None:
    graph, rounded = writer.graph, writer.network.weights.get(step)
    if step.layer and rounded and step.kind is Kind.LAYER_TO_FLOAT:
        result = _to_float(graph, step.layer, rounded, writer.shown(step.layer.source))
        writer.floats[step.output] = clamp(graph, result, step.bounds, fuse=True)
        return
    params, x = writer.params[step.output], writer.as_integers(step.operands[0])
    scale = scale_of(params)
    if step.kind is Kind.MOVE:
        alike = {value: _requantized(graph, writer.as_integers(value), scale) for value in step.operands}
        moved = writer.translate(step.node, lambda value: alike.get(value) or writer.as_float(value))
        writer.integers |= zip(step.outputs, moved, strict=False)
        return
    if step.layer and rounded:
        result = _to_integers(graph, step.layer, rounded, x, scale)
    elif step.kind is Kind.CLAMP:
        result = x
    elif step.kind is Kind.SIGMOID:
        result = _gate(writer, step, x)
    elif step.kind is Kind.SWISH:
        result = _swish(writer, step, x, scale)
    elif step.node.op_type == "Tanh":
        result = unary(graph, "TANH", x, scale=TANH)
    else:
        views = {value: writer.as_integers(value) for value in step.operands}
        (result,) = writer.translate(step.node, lambda value: views.get(value) or like(x, writer.known(value)), scale)
    if params.clipped_at(step.bounds):
        result = clamp(graph, result, step.bounds, fuse=step.kind is not Kind.CLAMP)
    writer.integers[step.output] = result


def _stored(rounded: Rounded, integers: Array, axis: int) -> Tensor:
    return constant(integers.astype(np.int8), Scale.of(rounded.scales, axis=axis))


def _to_integers(graph: Graph, layer: WeightLayer, rounded: Rounded, x: View, scale: Scale) -> View:
    assert x.tensor.scale
    step = x.tensor.scale.step
    bias = constant(rounded.integer_bias(step), Scale.of(rounded.scales.astype(np.float32) * np.float32(step)))
    return apply_layer(graph, layer, x, rounded.integers, lambda *a: _stored(rounded, *a), bias, scale=scale)


def _to_float(graph: Graph, layer: WeightLayer, rounded: Rounded, x: View) -> View:
    """LiteRT's one kernel that multiplies in int8 and writes float takes float too, and rounds each row itself."""
    weights, axis = _stored(rounded, rounded.integers[0], 0), 1 if layer.window else -1
    return rows_times(graph, x, weights, constant(rounded.bias), axis, asymmetricQuantizeInputs=True)


def _swish(writer: Writer, step: Step, x: View, scale: Scale) -> View:
    graph = writer.graph
    if not is_hard_swish(step.nodes) or not writer.params[step.operands[0]].uniform:
        return broadcast(graph, "MUL", x, _gate(writer, step, x), scale=scale)
    if not graph.for_xnnpack:
        return unary(graph, "HARD_SWISH", x, scale=scale)
    # XNNPACK has no such kernel for int8, but it makes one table of these three.
    in_float = unary(graph, "HARD_SWISH", unary(graph, "DEQUANTIZE", x, dtype="float32"))
    return unary(graph, "QUANTIZE", in_float, dtype="int8", scale=scale)


def _gate(writer: Writer, step: Step, x: View) -> View:
    """A sigmoid or a hard sigmoid. Where its input has a scale for each channel, it reads a copy brought to one."""
    graph, params = writer.graph, writer.params[step.operands[0]]
    ratios = (params.scales / params.scale).reshape(-1, 1, 1)
    if step.node.op_type == "Sigmoid":
        if not params.uniform:
            reach = Scale.of(sigmoid_reach(params.format) / params.format.middle)
            x = (
                _scaled(graph, x, ratios, 0, reach)
                if graph.for_xnnpack
                else broadcast(graph, "MUL", x, like(x, ratios), scale=reach)
            )
        return unary(graph, "LOGISTIC", x, scale=SIGMOID)
    slope, offset = attribute(step.node, "alpha", 0.2), attribute(step.node, "beta", 0.5)
    if not 0 <= offset <= 1:
        raise CheckFailed(f"the hard sigmoid {step.node.name} has a beta outside 0 to 1")
    if graph.for_xnnpack and not params.uniform:
        return _scaled(graph, x, slope * ratios, offset, UNIT)
    # The product saturates where the gate does, and the sum then only moves its zero point.
    centred = Scale.of(UNIT.step, round(offset / UNIT.step) + UNIT.zero)
    product = broadcast(graph, "MUL", x, like(x, slope * (1 if params.uniform else ratios)), scale=centred)
    return broadcast(graph, "ADD", product, like(x, (centred.zero - UNIT.zero) * UNIT.step), scale=UNIT)


def _scaled(graph: Graph, x: View, factors: Array, offset: float, scale: Scale) -> View:
    """`x * factors + offset`, by channel. On XNNPACK, a 1×1 depthwise layer is faster than a Mul that broadcasts."""
    assert x.tensor.scale
    step, x = x.tensor.scale.step, View(graph.laid_out(x, NHWC), NHWC)
    blocks = in_blocks(graph, x, count := pixels_at_once(graph, x))
    steps = np.tile(factors.ravel(), count) / 127
    weights = constant(np.full((1, 1, 1, steps.size), 127, np.int8), Scale.of(steps, axis=3))
    steps = steps * step
    bias = constant(np.rint(offset / steps).astype(np.int64), Scale.of(steps))
    blocks = slide(
        graph, "DEPTHWISE_CONV_2D", blocks, POINT, blocks.shape, weights, bias, scale=scale, depthMultiplier=1
    )
    return View(graph.resized(blocks.tensor, x.tensor.shape), NHWC)


def _requantized(graph: Graph, x: View, scale: Scale) -> View:
    """A copy keeps one scale, and a sigmoid or a pool may have left its input at another."""
    return x if x.tensor.scale == scale else unary(graph, "QUANTIZE", x, scale=scale)
