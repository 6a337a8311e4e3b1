"""Operators that slide a window over an image, or resize one. LiteRT has them for NHWC alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from octavo.graph.exact.convolution import Window
from octavo.graph.exact.edit import Array
from octavo.graph.exact.windows import MOST_DEPTHWISE_TAPS
from octavo.quantizer.backends.litert.call import Call, Translation, Unsupported
from octavo.quantizer.backends.litert.elementwise import broadcast
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Scale, Tensor, View, constant
from octavo.quantizer.backends.litert.shapes import gathered, padded, sliced
from octavo.quantizer.fitting.rounding import LARGEST_BIAS

SAME, VALID = 0, 1  # the schema's two kinds of padding
POINT = Window((1, 1), (1, 1), (1, 1), (0, 0, 0, 0))


def slide(
    graph: Graph, code: str, x: View, window: Window, shape: Sequence[int], *operands: Tensor, **more: Any
) -> View:
    """One operator, behind a Pad where its window's padding is of neither kind. `shape` is the output's."""
    x = View(graph.laid_out(x, NHWC), NHWC)
    pads, padding = _pads(window, x.shape, shape), VALID
    if _are_same(pads, window, x.shape, shape):
        padding = SAME
    else:
        x = padded(graph, x, [(0, 0), (0, 0), *pads], np.finfo(np.float32).min.item() if code == "MAX_POOL_2D" else 0)
    options: dict[str, Any] = {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}
    if operands:
        options |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    else:
        options |= {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
    return View(graph.add(code, x.tensor, *operands, shape=x.stored(shape), **options, **more), NHWC)


def _pads(window: Window, before: Sequence[int], after: Sequence[int]) -> list[tuple[int, int]]:
    """What the window really covers beyond each edge, down and across."""
    sides = zip(before[2:], after[2:], window.kernel, window.strides, window.dilations, window.pads, strict=False)
    return [(first, max((m - 1) * s + (k - 1) * d + 1 - n - first, 0)) for n, m, k, s, d, first in sides]


def _are_same(pads: list[tuple[int, int]], window: Window, before: Sequence[int], after: Sequence[int]) -> bool:
    sides = zip(before[2:], after[2:], window.strides, pads, strict=True)
    return bool(np.any(pads)) and all(m == math.ceil(n / s) and b - a in (0, 1) for n, m, s, (a, b) in sides)


def _window(call: Call) -> Window:
    if len(call.shape) != 4:
        raise Unsupported("in other than two dimensions")
    return Window.of(call.node)


def _max_pool(call: Call) -> View:
    if (window := _window(call)).dilations != (1, 1):
        raise Unsupported("with dilations")
    return slide(call.graph, "MAX_POOL_2D", call.x, window, call.shape)


def _average_pool(call: Call) -> View:
    """LiteRT's own never counts the padding, and keeps its input's scale. A depthwise layer has neither limit."""
    graph, x, window, channels = call.graph, call.x, _window(call), call.shape[1]
    pads, counts_pads = _pads(window, x.shape, call.shape), call.attribute("count_include_pad", 0)
    is_plain = not np.any(pads) or (not counts_pads and _are_same(pads, window, x.shape, call.shape))
    if is_plain and window.dilations == (1, 1) and (not x.tensor.scale or window.taps > MOST_DEPTHWISE_TAPS):
        return slide(graph, "AVERAGE_POOL_2D", x, window, call.shape)
    ones, zeros = np.ones((1, *window.kernel, channels), np.int8), np.zeros(channels, np.int32)
    weights = constant(ones / window.taps), constant(zeros.astype(np.float32))
    if scale := x.tensor.scale:
        steps = np.full(channels, 1 / (127 * window.taps))
        weights = constant(127 * ones, Scale.of(steps, axis=3)), constant(zeros, Scale.of(steps * scale.step))
    result = slide(graph, "DEPTHWISE_CONV_2D", x, window, call.shape, *weights, scale=call.scale, depthMultiplier=1)
    counts = []
    for side in (0, 1):
        first, last = window.pads[side::2]
        starts = np.arange(call.shape[2 + side]) * window.strides[side] - first
        places = starts[:, None] + np.arange(window.kernel[side]) * window.dilations[side]
        counts.append(((places >= -first * counts_pads) & (places < x.shape[2 + side] + last * counts_pads)).sum(1))
    factors = window.taps / np.maximum(np.outer(*counts), 1)
    return result if (factors == 1).all() else broadcast(graph, "MUL", result, like(result, factors))


def like(x: View, values: Any) -> View:
    """A constant to combine with `x`, in integers where that is."""
    if not x.tensor.scale:
        return View.plain(constant(np.asarray(values, np.float32)))
    low, high = min(np.min(values), 0), max(np.max(values), 0)
    step = (high - low) / 255 or 1.0
    zero = round(-low / step) - 128
    return View.plain(constant(np.clip(np.rint(values / step) + zero, -128, 127).astype(np.int8), Scale.of(step, zero)))


def _transposed_convolution(call: Call) -> View:
    graph, x, window, weight = call.graph, call.x, _window(call), call.constant(1)
    is_explicit = call.attribute("auto_pad", "NOTSET") in ("NOTSET", "VALID") and not call.attribute("output_shape")
    whole = [(n - 1) * s + k for n, s, k in zip(x.shape[2:], window.strides, window.kernel, strict=True)]
    kept = {axis: range(window.pads[axis - 2], window.pads[axis - 2] + call.shape[axis]) for axis in (2, 3)}
    overhangs = any(kept[axis].stop > whole[axis - 2] for axis in kept)
    if call.attribute("group", 1) != 1 or window.dilations != (1, 1) or overhangs or not is_explicit:
        raise Unsupported("with groups, dilations or unusual padding")
    shape, bias = (x.shape[0], *whole, weight.shape[1]), call.constant(2, np.zeros(weight.shape[1]))
    kernel, source = weight.transpose(1, 2, 3, 0), graph.laid_out(x, NHWC)
    weights, bias = _rounded(kernel, bias, source.scale) if source.scale else (call.weights(kernel, 0), constant(bias))
    options: dict[str, Any] = {"padding": VALID, "strideH": window.strides[0], "strideW": window.strides[1]}
    inputs = constant(shape), weights, source, bias
    result = graph.add("TRANSPOSE_CONV", *inputs, shape=shape, dtype=source.dtype, scale=call.scale, **options)
    return sliced(graph, View(result, NHWC), kept)


def _rounded(kernel: Array, bias: Array, source: Scale) -> tuple[Tensor, Tensor]:
    """To the nearest integers, with a scale for each output that is coarse enough for its bias too."""
    steps = np.maximum(abs(kernel).max(axis=(1, 2, 3)) / 127, abs(bias) / (source.step * LARGEST_BIAS)).clip(1e-12)
    weights = constant(np.rint(kernel / steps[:, None, None, None]).astype(np.int8), Scale.of(steps))
    return weights, constant(np.rint(bias / (steps * source.step)).astype(np.int32), Scale.of(steps * source.step))


def _resize(call: Call) -> View:
    """By whichever of LiteRT's three conventions reads the same places as ONNX's."""
    graph, x, mode = call.graph, call.x, call.attribute("mode", "nearest")
    if len(call.shape) != 4 or call.shape[:2] != x.shape[:2] or mode == "cubic" or call.attribute("antialias"):
        raise Unsupported("other than a nearest or bilinear one of an image")
    places = [_places(call, axis) for axis in (2, 3)]
    times = [call.shape[axis] // x.shape[axis] for axis in (2, 3)]
    repeats = (np.arange(x.shape[axis]).repeat(n) for axis, n in zip((2, 3), times, strict=True))
    if graph.for_xnnpack and mode == "nearest" and all(map(np.array_equal, places, repeats)):
        return _enlarged(graph, x, *times)
    for corners, centres in ((False, False), (False, True), (True, False)):
        own = [_own_places(x.shape[axis], call.shape[axis], corners, centres, mode) for axis in (2, 3)]
        if all(np.allclose(a, b, atol=1e-3) for a, b in zip(places, own, strict=True)):
            code = "RESIZE_BILINEAR" if mode == "linear" else "RESIZE_NEAREST_NEIGHBOR"
            inputs, shape = (graph.laid_out(x, NHWC), constant(call.shape[2:])), [call.shape[axis] for axis in NHWC]
            return View(graph.add(code, *inputs, shape=shape, alignCorners=corners, halfPixelCenters=centres), NHWC)
    if mode == "linear":
        raise Unsupported("whose scales give no whole number of pixels")
    for axis, indices in zip((2, 3), places, strict=True):
        x = gathered(graph, x, axis, constant(indices.astype(np.int32)))
    return x


def _enlarged(graph: Graph, x: View, down: int, across: int) -> View:
    """Repeats each pixel, and then each row. XNNPACK has no nearest Resize, and its Concat is as quick."""
    tensor, (batch, channels, height, width) = graph.laid_out(x, NHWC), x.shape
    for times, run in ((across, channels), (down, across * width * channels)):
        if times > 1:
            runs = graph.resized(tensor, (math.prod(tensor.shape) // run, run))
            tensor = graph.add("CONCATENATION", *[runs] * times, shape=(runs.shape[0], times * run), axis=1)
    return View(graph.resized(tensor, (batch, down * height, across * width, channels)), NHWC)


def _places(call: Call, axis: int) -> Array:
    """Where ONNX reads the input for each output pixel along that axis."""
    before, after = call.x.shape[axis], call.shape[axis]
    scales = dict(zip(np.array(call.attribute("axes", range(4))) % 4, call.constant(2, ()), strict=False))
    scale, at = np.float32(scales.get(axis, after / before)), np.arange(after, dtype=np.float32)
    conventions = {
        "asymmetric": at / scale,
        "half_pixel": (at + 0.5) / scale - 0.5,
        "pytorch_half_pixel": (at + 0.5) / scale - 0.5 if after > 1 else at,
        "align_corners": at * (before - 1) / max(after - 1, 1),
    }
    if (convention := call.attribute("coordinate_transformation_mode", "half_pixel")) not in conventions:
        raise Unsupported(f"with {convention}")
    places = conventions[convention]
    if call.attribute("mode", "nearest") == "nearest":
        rounded = {"floor": np.floor(places), "ceil": np.ceil(places), "round_prefer_ceil": np.floor(places + 0.5)}
        places = rounded.get(call.attribute("nearest_mode"), np.ceil(places - 0.5))
    return np.asarray(places.clip(0, before - 1))


def _own_places(before: int, after: int, corners: bool, centres: bool, mode: str) -> Array:
    step = np.float32((before - 1) / (after - 1) if corners and after > 1 else before / after)
    places = (np.arange(after, dtype=np.float32) + centres / 2) * step
    return np.asarray(
        (places - centres / 2 if mode == "linear" else np.floor(places + corners / 2)).clip(0, before - 1)
    )


OPERATORS: dict[str, Translation] = {
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "ConvTranspose": _transposed_convolution,
    "Resize": _resize,
}
