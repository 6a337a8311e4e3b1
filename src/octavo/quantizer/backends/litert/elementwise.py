"""Operators that treat each value alike, reductions, and the normalisations that are made of both."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.quantizer.backends.litert.call import Call, Translation, Unsupported
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Scale, View, constant

# The schema's ActivationFunctionType, by its bounds.
FUSED: dict[tuple[float, float], int] = {(0, math.inf): 1, (-1, 1): 2, (0, 6): 3}
_FUSING = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL")
SHORT_ROW = 32  # values, of a softmax
WIDE_PIXEL = 64  # channels
_COMPARING = {"Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL", "Less": "LESS", "Equal": "EQUAL"}


def unary(graph: Graph, code: str, x: View, **more: Any) -> View:
    return View(graph.add(code, x.tensor, **more), x.axes)


def broadcast(graph: Graph, code: str, *operands: Any, **more: Any) -> View:
    """In the order of axes that its largest operand has. An operand may also be a number or an array."""
    views = [each if isinstance(each, View) else View.plain(constant(each)) for each in operands]
    shape = np.broadcast_shapes(*(view.shape for view in views))
    views = [graph.reshaped(view, (1,) * (len(shape) - len(view.axes)) + view.shape) for view in views]
    lead = max(views, key=lambda view: (view.tensor.content is None, math.prod(view.shape)))
    tensors = [graph.laid_out(view, lead.axes) for view in views]
    return View(graph.add(code, *tensors, shape=lead.stored(shape), **more), lead.axes)


def pixels_at_once(graph: Graph, x: View) -> int:
    """How many neighbouring pixels an operator with a constant for each channel should take as one.

    XNNPACK pays for each pixel, which counts where that has only a few channels.
    """
    if not graph.for_xnnpack or x.axes != NHWC or x.shape[1] >= WIDE_PIXEL:
        return 1
    return max(count for count in range(1, 2 * WIDE_PIXEL // x.shape[1] + 1) if x.shape[3] % count == 0)


def in_blocks(graph: Graph, x: View, count: int) -> View:
    batch, height, width, channels = x.tensor.shape
    return View(graph.resized(x.tensor, (batch, height, width // count, count * channels)), NHWC)


def clamp(graph: Graph, x: View, bounds: tuple[float, float], *, fuse: bool = False) -> View:
    """With `fuse`, nothing else reads `x`, so the operator that makes it may do the clamping."""
    maker, scale = x.tensor.maker, x.tensor.scale
    if fuse and bounds in FUSED and maker and maker.code in _FUSING:
        maker.options["fusedActivationFunction"] = FUSED[bounds]
        return x
    if bounds in FUSED and not scale:
        return unary(graph, ("RELU", "RELU_N1_TO_1", "RELU6")[FUSED[bounds] - 1], x)
    for code, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
        if math.isfinite(bound):
            level = np.clip(np.rint(bound / scale.step) + scale.zero, -128, 127) if scale else bound
            x = broadcast(graph, code, x, View.plain(constant(np.asarray(level, x.tensor.dtype), scale)))
    return x


def reduced(graph: Graph, code: str, x: View, axes: Sequence[int], scale: Scale | None = None) -> View:
    """It keeps those axes, at length 1."""
    places = sorted(map(x.place, axes))
    shape = [1 if at in places else size for at, size in enumerate(x.tensor.shape)]
    return View(graph.add(code, x.tensor, constant(places), shape=shape, scale=scale, keepDims=True), x.axes)


def _unary(code: str) -> Translation:
    return lambda call: unary(call.graph, code, call.x)


def _binary(code: str, dtype: str | None = None) -> Translation:
    return lambda call: reduce(
        lambda a, b: broadcast(call.graph, code, a, b, scale=call.scale, dtype=dtype), call.inputs
    )


def _reduction(code: str) -> Translation:
    def translate(call: Call) -> View:
        axes = list(call.constant(1, call.attribute("axes", ())))
        if not axes and call.attribute("noop_with_empty_axes"):
            return call.x
        return call.graph.reshaped(reduced(call.graph, code, call.x, axes or call.x.axes, call.scale), call.shape)

    return translate


def _length(call: Call) -> View:
    axes = list(call.constant(1, call.attribute("axes", ()))) or call.x.axes
    squares = reduced(call.graph, "SUM", unary(call.graph, "SQUARE", call.x), axes)
    return call.graph.reshaped(unary(call.graph, "SQRT", squares), call.shape)


def _clip(call: Call) -> View:
    return clamp(call.graph, call.x, (float(call.constant(1, -math.inf)), float(call.constant(2, math.inf))))


def _hard_sigmoid(call: Call) -> View:
    scaled = broadcast(call.graph, "MUL", call.x, 6 * call.attribute("alpha", 0.2))
    shifted = broadcast(call.graph, "ADD", scaled, 6 * call.attribute("beta", 0.5))
    return broadcast(call.graph, "MUL", clamp(call.graph, shifted, (0, 6), fuse=True), 1 / 6)


def _elu(call: Call) -> View:
    if call.attribute("alpha", 1) != 1:
        raise Unsupported("with an alpha other than 1")
    return unary(call.graph, "ELU", call.x)


def _power(call: Call) -> View:
    exponent = call.input(1).tensor.content
    if exponent is not None and exponent.size == 1 and exponent.item() == 2:
        return broadcast(call.graph, "MUL", call.x, call.x)
    return broadcast(call.graph, "POW", call.x, call.input(1) if exponent is None else exponent.astype(np.float32))


def _remainder(call: Call) -> View:
    if call.attribute("fmod"):
        raise Unsupported("with fmod")
    return broadcast(call.graph, "FLOOR_MOD", *call.inputs)


def _cast(call: Call) -> View:
    wanted = ir.DataType(call.attribute("to")).numpy().name
    dtype = "int32" if wanted == "int64" else wanted
    if dtype not in ("float32", "int32", "bool"):
        raise Unsupported(f"to {wanted}")
    return call.x if dtype == call.x.tensor.dtype else unary(call.graph, "CAST", call.x, dtype=dtype)


def _softmax(code: str, **options: float) -> Translation:
    def translate(call: Call) -> View:
        x = call.x
        last = call.attribute("axis", -1) % len(x.axes)
        if code == "SOFTMAX" and x.shape[last] <= SHORT_ROW < max(x.shape) // SHORT_ROW:
            return _softmax_of_planes(call.graph, x, last)
        axes = (*(axis for axis in x.axes if axis != last), last)
        return unary(call.graph, code, View(call.graph.laid_out(x, axes), axes), **options)

    return translate


def _softmax_of_planes(graph: Graph, x: View, axis: int) -> View:
    """LiteRT's own pays for each row. With the longest axis last, its few steps take a third of that for short rows."""
    longest = int(np.argmax(x.shape))
    axes = (*(each for each in x.axes if each != longest), longest)
    x = View(graph.laid_out(x, axes), axes)
    powers = unary(graph, "EXP", broadcast(graph, "SUB", x, reduced(graph, "REDUCE_MAX", x, [axis])))
    return broadcast(graph, "DIV", powers, reduced(graph, "SUM", powers, [axis]))


def _normalized(call: Call, axes: Sequence[int], trailing: int) -> View:
    """Its scale and bias are followed by so many `trailing` axes."""
    graph = call.graph
    centred = broadcast(graph, "SUB", call.x, reduced(graph, "MEAN", call.x, axes))
    variance = reduced(graph, "MEAN", unary(graph, "SQUARE", centred), axes)
    factor = unary(graph, "RSQRT", broadcast(graph, "ADD", variance, call.attribute("epsilon", 1e-5)))
    result = broadcast(graph, "MUL", centred, factor)
    for code, term in zip(("MUL", "ADD"), call.inputs[1:], strict=False):
        result = broadcast(graph, code, result, graph.reshaped(term, term.shape + (1,) * trailing))
    return result


def _batch_normalization(call: Call) -> View:
    gain, bias, mean, variance = (call.constant(i).reshape(-1, *[1] * (len(call.shape) - 2)) for i in range(1, 5))
    gain = gain / np.sqrt(variance + call.attribute("epsilon", 1e-5))
    return broadcast(call.graph, "ADD", broadcast(call.graph, "MUL", call.x, gain), bias - gain * mean)


OPERATORS: dict[str, Translation] = {
    **{op: _unary(op.upper()) for op in ("Abs", "Ceil", "Cos", "Exp", "Floor", "Log", "Neg", "Sin", "Sqrt", "Tanh")},
    **{op: _binary(op.upper()) for op in ("Add", "Sub", "Mul", "Div", "PRelu")},
    **{op: _binary(code, "bool") for op, code in _COMPARING.items()},
    "Sum": _binary("ADD"),
    "Max": _binary("MAXIMUM"),
    "Min": _binary("MINIMUM"),
    "Pow": _power,
    "Mod": _remainder,
    "Reciprocal": lambda call: broadcast(call.graph, "DIV", 1.0, call.x),
    "Where": lambda call: broadcast(call.graph, "SELECT_V2", *call.inputs, dtype=call.input(1).tensor.dtype),
    "Cast": _cast,
    "Sigmoid": _unary("LOGISTIC"),
    "HardSwish": _unary("HARD_SWISH"),
    "HardSigmoid": _hard_sigmoid,
    "Relu": lambda call: clamp(call.graph, call.x, (0, math.inf)),
    "Clip": _clip,
    "Elu": _elu,
    "LeakyRelu": lambda call: unary(
        call.graph, "LEAKY_RELU", call.x, scale=call.scale, alpha=call.attribute("alpha", 0.01)
    ),
    "Gelu": lambda call: unary(call.graph, "GELU", call.x, approximate=call.attribute("approximate") == "tanh"),
    "Softmax": _softmax("SOFTMAX", beta=1.0),
    "LogSoftmax": _softmax("LOG_SOFTMAX"),
    "ReduceMean": _reduction("MEAN"),
    "ReduceSum": _reduction("SUM"),
    "ReduceMax": _reduction("REDUCE_MAX"),
    "ReduceMin": _reduction("REDUCE_MIN"),
    "ReduceL2": _length,
    "GlobalAveragePool": lambda call: reduced(call.graph, "MEAN", call.x, range(2, len(call.shape)), call.scale),
    "GlobalMaxPool": lambda call: reduced(call.graph, "REDUCE_MAX", call.x, range(2, len(call.shape))),
    "LayerNormalization": lambda call: _normalized(
        call, range(call.attribute("axis", -1) % len(call.shape), len(call.shape)), 0
    ),
    "InstanceNormalization": lambda call: _normalized(call, range(2, len(call.shape)), len(call.shape) - 2),
    "BatchNormalization": _batch_normalization,
}
