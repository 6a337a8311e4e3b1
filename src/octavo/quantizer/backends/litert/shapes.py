"""Operators that copy, pick or rearrange values. Each works on floats and on integers alike."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from octavo.graph.exact.trace import dims
from octavo.quantizer.backends.litert.call import Call, Translation, Unsupported
from octavo.quantizer.backends.litert.elementwise import broadcast
from octavo.quantizer.backends.litert.graph import Graph, Scale, Tensor, View, constant


def sliced(graph: Graph, x: View, picks: dict[int, range]) -> View:
    """`picks` holds the indices to keep, for some axes."""
    for axis, pick in picks.items():
        x = gathered(graph, x, axis, constant(list(pick))) if pick.step < 0 else x
    forward = {axis % len(x.axes): pick for axis, pick in picks.items() if pick.step > 0}
    ranges = x.stored([forward.get(axis, range(size)) for axis, size in enumerate(x.shape)])
    shape, starts = tuple(map(len, ranges)), constant([each.start for each in ranges])
    if shape == x.tensor.shape:
        return x
    if all(each.step == 1 for each in ranges):
        return View(graph.add("SLICE", x.tensor, starts, constant(shape), shape=shape), x.axes)
    stops, steps = constant([each.stop for each in ranges]), constant([each.step for each in ranges])
    return View(graph.add("STRIDED_SLICE", x.tensor, starts, stops, steps, shape=shape), x.axes)


def gathered(graph: Graph, x: View, axis: int, indices: Tensor) -> View:
    """By a list of indices."""
    shape = [indices.shape[0] if at == x.place(axis) else size for at, size in enumerate(x.tensor.shape)]
    return View(graph.add("GATHER", x.tensor, indices, shape=shape, axis=x.place(axis)), x.axes)


def padded(graph: Graph, x: View, amounts: Sequence[Sequence[int]], fill: float | str = 0) -> View:
    """`amounts` has a pair for each axis. `fill` is a number, or "reflect"."""
    pairs, scale = np.array(x.stored(amounts)), x.tensor.scale
    shape, inputs = x.tensor.shape + pairs.sum(axis=1), [x.tensor, constant(pairs)]
    if not pairs.any():
        return x
    if isinstance(fill, str):
        return View(graph.add("MIRROR_PAD", *inputs, shape=shape), x.axes)
    level = np.clip(np.rint(fill / scale.step) + scale.zero, -128, 127) if scale else fill
    if level == (scale.zero if scale else 0):
        return View(graph.add("PAD", *inputs, shape=shape), x.axes)
    return View(graph.add("PADV2", *inputs, constant(np.array([level], x.tensor.dtype), scale), shape=shape), x.axes)


def _concat(call: Call) -> View:
    parts = [view for view in call.inputs if 0 not in view.shape]
    lead = max(parts, key=lambda view: (view.tensor.content is None, math.prod(view.shape)))
    if len(parts) == 1:
        return lead
    if call.node.outputs[0].is_graph_output() and len(call.shape) != 4:  # its port has ONNX's order anyway
        lead = View.plain(call.graph.laid_out(lead))
    tensors, axis = [call.graph.laid_out(view, lead.axes) for view in parts], lead.place(call.attribute("axis"))
    return View(call.graph.add("CONCATENATION", *tensors, shape=lead.stored(call.shape), axis=axis), lead.axes)


def _slice(call: Call) -> View:
    x, starts, stops = call.x, call.constant(1), call.constant(2)
    ends = zip(call.constant(3, range(len(starts))), starts, stops, call.constant(4, [1] * len(starts)), strict=True)
    return sliced(call.graph, x, {axis: range(x.shape[axis])[a:b:step] for axis, a, b, step in ends})


def _split(call: Call) -> list[View]:
    axis = call.attribute("axis", 0)
    sizes = [dims(value)[axis] for value in call.node.outputs]
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [sliced(call.graph, call.x, {axis: range(end - size, end)}) for end, size in ends]


def _gather(call: Call) -> View:
    graph, x, axis, indices = call.graph, call.x, call.attribute("axis", 0), call.input(1)
    row = graph.resized(graph.laid_out(indices), [math.prod(indices.shape)])
    if row.content is None:
        return graph.reshaped(gathered(graph, x, axis, _from_the_start(graph, row, x.shape[axis])), call.shape)
    places = row.content % x.shape[axis]
    if (np.diff(places) == 1).all():
        return graph.reshaped(sliced(graph, x, {axis: range(places[0], places[-1] + 1)}), call.shape)
    times = len(places) // x.shape[axis]
    if graph.for_xnnpack and x.tensor.scale and np.array_equal(places, np.arange(x.shape[axis]).repeat(times)):
        return graph.reshaped(_repeated(graph, x, axis, times), call.shape)
    return graph.reshaped(gathered(graph, x, axis, constant(places)), call.shape)


def _repeated(graph: Graph, x: View, axis: int, times: int) -> View:
    """Each integer so many times. XNNPACK has no Gather, but a product with ones and zeros copies integers exactly."""
    axes = (*(each for each in x.axes if each != axis % len(x.axes)), axis % len(x.axes))
    tensor = graph.laid_out(x, axes)
    size = math.prod(tensor.shape)
    width = math.gcd(size, 8)
    ones = constant(127 * np.eye(width, dtype=np.int8).repeat(times, axis=0), Scale.of(1 / 127))
    rows = graph.resized(tensor, (size // width, width))
    copies = graph.add("FULLY_CONNECTED", rows, ones, None, shape=(size // width, width * times))
    return View(graph.resized(copies, (*tensor.shape[:-1], tensor.shape[-1] * times)), axes)


def _gather_elements(call: Call) -> View:
    """As one Gather from the flattened tensor."""
    graph, x, axis = call.graph, call.x, call.attribute("axis", 0)
    places = np.indices(call.shape)
    places[axis] = 0
    row = _from_the_start(graph, graph.resized(graph.laid_out(call.input(1)), [math.prod(call.shape)]), x.shape[axis])
    offsets = broadcast(graph, "MUL", View.plain(row), math.prod(x.shape[axis:][1:]))
    flat = broadcast(graph, "ADD", offsets, np.ravel_multi_index(tuple(places), x.shape).ravel())
    return graph.reshaped(gathered(graph, graph.reshaped(x, [math.prod(x.shape)]), 0, flat.tensor), call.shape)


def _from_the_start(graph: Graph, indices: Tensor, length: int) -> Tensor:
    """ONNX counts a negative index from the end, and LiteRT refuses it."""
    return broadcast(graph, "FLOOR_MOD", View.plain(indices), length).tensor


def _expand(call: Call) -> View:
    call.constant(1)
    x = call.graph.reshaped(call.x, (1,) * (len(call.shape) - len(call.x.axes)) + call.x.shape)
    shape = x.stored(call.shape)
    times = constant(np.array(shape) // x.tensor.shape)
    return x if shape == x.tensor.shape else View(call.graph.add("TILE", x.tensor, times, shape=shape), x.axes)


def _pad(call: Call) -> View:
    x, mode = call.x, call.attribute("mode", "constant")
    amounts = np.zeros((len(x.axes), 2), int)
    amounts[call.constant(3, slice(None))] = call.constant(1).reshape(2, -1).T
    x = sliced(call.graph, x, {i: range(max(-a, 0), x.shape[i] + min(b, 0)) for i, (a, b) in enumerate(amounts)})
    amounts = amounts.clip(0)
    if mode in ("constant", "reflect"):
        return padded(call.graph, x, amounts.tolist(), mode if mode == "reflect" else np.ravel(call.constant(2, 0))[0])
    for axis in np.flatnonzero(amounts.any(axis=1)).tolist():
        x = gathered(call.graph, x, axis, constant(np.pad(np.arange(x.shape[axis]), amounts[axis], mode)))
    return x


def _depth_to_space(call: Call) -> View:
    graph, side, (batch, channels, height, width) = call.graph, call.attribute("blocksize"), call.x.shape
    if call.attribute("mode", "DCR") == "DCR":
        blocks = graph.reshaped(call.x, (batch, side, side, channels // side**2, height, width))
        return graph.reshaped(blocks.transposed((0, 3, 4, 1, 5, 2)), call.shape)
    blocks = graph.reshaped(call.x, (batch, channels // side**2, side, side, height, width))
    return graph.reshaped(blocks.transposed((0, 1, 4, 2, 5, 3)), call.shape)


def _space_to_depth(call: Call) -> View:
    side, (batch, channels, height, width) = call.attribute("blocksize"), call.x.shape
    blocks = call.graph.reshaped(call.x, (batch, channels, height // side, side, width // side, side))
    return call.graph.reshaped(blocks.transposed((0, 3, 5, 1, 2, 4)), call.shape)


def _top(call: Call) -> list[View]:
    if not call.attribute("largest", 1):
        raise Unsupported("of the smallest values")
    last = call.attribute("axis", -1) % len(call.shape)
    axes = (*(axis for axis in call.x.axes if axis != last), last)
    count, shape = constant(call.constant(1).item()), [call.shape[axis] for axis in axes]
    values = call.graph.add("TOPK_V2", call.graph.laid_out(call.x, axes), count, shape=shape)
    assert values.maker
    values.maker.outputs.append(indices := Tensor(values.shape, "int32"))
    return [View(values, axes), View(indices, axes)]


def _arg_max(call: Call) -> View:
    if call.attribute("select_last_index"):
        raise Unsupported("with select_last_index")
    x, axis = call.x, call.attribute("axis", 0) % len(call.x.axes)
    kept = [each for each in x.axes if each != axis]
    shape, place = [x.shape[each] for each in kept], constant([x.place(axis)])
    found = call.graph.add("ARG_MAX", x.tensor, place, shape=shape, dtype="int32", outputType=2)  # the schema's INT32
    return call.graph.reshaped(View(found, tuple(each - (each > axis) for each in kept)), call.shape)


def _reshape(call: Call) -> View:
    call.constant(1)  # a shape that depends on the image is refused
    return call.graph.reshaped(call.x, call.shape)


OPERATORS: dict[str, Translation] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Identity", "Dropout"), lambda call: call.x),
    **dict.fromkeys(("Expand", "Tile"), _expand),
    "Transpose": lambda call: call.x.transposed(call.attribute("perm", range(len(call.shape))[::-1])),
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "TopK": _top,
    "ArgMax": _arg_max,
}
