"""Reverse-mode gradients through an ONNX graph. They only rank layers, so rare operators are approximated."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import Array, array, attribute, clip_bounds, variables
from octavo.graph.exact.trace import is_float, session

Inputs = list[Array]

MOVES = frozenset({"Slice", "Split", "Gather", "Pad", "Resize", "DepthToSpace", "SpaceToDepth", "Expand", "Tile"})

# The slope of each pointwise operator, from its node, input and output.
SLOPES: dict[str, Callable[[ir.Node, Array, Array], Array]] = {
    "Sigmoid": lambda _, x, y: y * (1 - y),
    "HardSigmoid": lambda node, x, y: ((y > 0) & (y < 1)) * np.float32(attribute(node, "alpha", 0.2)),
    "HardSwish": lambda _, x, y: np.where(abs(x) < 3, x / 3 + 0.5, x > 0),
    "LeakyRelu": lambda node, x, y: np.where(x > 0, np.float32(1), np.float32(attribute(node, "alpha", 0.01))),
    "PRelu": lambda _, x, y: np.divide(y, x, out=np.ones_like(x), where=x < 0),
    "Tanh": lambda _, x, y: 1 - y * y,
    "Erf": lambda _, x, y: np.float32(2 / math.sqrt(math.pi)) * np.exp(-x * x),
    "Gelu": lambda _, x, y: np.divide(y, x, out=np.full_like(x, 0.5), where=x != 0) + 0.3989 * x * np.exp(-x * x / 2),
    "Softplus": lambda _, x, y: 1 - np.exp(-y),
    "Exp": lambda _, x, y: y,
    "Sqrt": lambda _, x, y: 0.5 / np.maximum(y, 1e-6),
}


class Backward:
    """Carries gradients from some tensors back to all that they depend on."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._routes: dict[ir.Node, list[Array]] = {}

    def run(
        self, tensors: Mapping[ir.Value, Array], seeds: Mapping[ir.Value, Array], random: np.random.Generator
    ) -> Iterator[tuple[ir.Value, Array]]:
        """Yields each tensor's gradient as soon as it is whole."""
        gradients = dict(seeds)
        for node in reversed(self._model.graph):
            if not any(value in gradients for value in node.outputs):
                continue
            outgoing = [gradients.pop(v) if v in gradients else np.zeros_like(tensors[v]) for v in node.outputs]
            yield from zip(node.outputs, outgoing, strict=True)
            inputs = [np.asarray(tensors[v] if v is not None and v in tensors else array(v)) for v in node.inputs]
            for index, value in enumerate(node.inputs):
                if value is not None and value in tensors and is_float(value):
                    found = self._through(node, index, outgoing, inputs, tensors[node.outputs[0]], random)
                    found = _sum_to(found, inputs[index].shape).astype(np.float32, copy=False)
                    gradients[value] = gradients[value] + found if value in gradients else found
        yield from gradients.items()

    def _through(
        self, node: ir.Node, index: int, outgoing: Inputs, inputs: Inputs, y: Array, random: np.random.Generator
    ) -> Array:
        op, g, x = node.op_type, outgoing[0], inputs[index]
        if index == 0 and op in MOVES and len([v for v in variables(node) if is_float(v)]) == 1:
            if node not in self._routes:
                self._routes[node] = [ids.ravel().astype(np.intp) for ids in self._route(node, inputs)]
            pairs = zip(self._routes[node], outgoing, strict=True)
            return np.asarray(sum(np.bincount(ids, g.ravel(), x.size + 1) for ids, g in pairs))[1:].reshape(x.shape)
        if (found := _differentiate(node, index, g, inputs, y)) is not None:
            return found
        if g.shape == x.shape:
            return g
        return random.standard_normal(x.shape, np.float32) * np.float32(np.linalg.norm(g) / math.sqrt(max(x.size, 1)))

    def _route(self, node: ir.Node, inputs: Inputs) -> list[Array]:
        """Where each output element comes from, counted from 1, found by running the node on its inputs' indices."""
        proto = ir.serde.serialize_node(node)
        kept = [a for a in proto.attribute if not (node.op_type == "Resize" and a.name in ("mode", "antialias"))]
        proto.ClearField("attribute")
        proto.attribute.extend(kept)
        feed = {name: x for name, x in zip(proto.input, inputs, strict=False) if name}
        feed[proto.input[0]] = np.arange(1, inputs[0].size + 1, dtype=np.float32).reshape(inputs[0].shape)
        given = [onnx.numpy_helper.from_array(x, name) for name, x in feed.items()]
        opset = onnx.helper.make_opsetid("", self._model.opset_imports[""])
        graph = onnx.helper.make_graph([proto], "route", [], [], given)
        alone = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=self._model.ir_version)
        return [ids.clip(0, inputs[0].size) for ids in session(alone, proto.output, optimize=False).run(None, {})]


def _differentiate(node: ir.Node, index: int, g: Array, inputs: Inputs, y: Array) -> Array | None:
    op, x = node.op_type, inputs[index]
    found: Array | None = None
    if conv := Conv.of(node):
        found = _convolve_back(g, conv.weight, conv.groups, conv.window, x.shape)
    elif bounds := clip_bounds(node):
        found = g * ((x > bounds[0]) & (x < bounds[1]))
    elif op in SLOPES and index == 0:
        found = g * SLOPES[op](node, x, y)
    elif op in ("Add", "Sum", "Sub"):
        found = -g if op == "Sub" and index else g
    elif op == "Mul":
        found = g * inputs[1 - index]
    elif op == "Div":
        found = g / inputs[1] * (-y if index else 1)
    elif op == "Pow" and index == 0:
        found = g * inputs[1] * np.divide(y, x, out=np.zeros_like(y), where=x != 0)
    elif op == "MatMul" and min(inputs[0].ndim, inputs[1].ndim) > 1:
        found = inputs[0].swapaxes(-1, -2) @ g if index else g @ inputs[1].swapaxes(-1, -2)
    elif op == "Gemm" and index == 0 and not attribute(node, "transA", 0):
        found = g @ (inputs[1] if attribute(node, "transB", 0) else inputs[1].T) * attribute(node, "alpha", 1.0)
    elif op == "Softmax":
        found = y * (g - (g * y).sum(attribute(node, "axis", -1), keepdims=True))
    elif op == "LayerNormalization" and index == 0:
        found = _normalize_back(g * inputs[1], x, tuple(range(attribute(node, "axis", -1) % x.ndim, x.ndim)))
    elif op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        found = g.reshape(x.shape)
    elif op == "Transpose":
        found = g.transpose(np.argsort(attribute(node, "perm", range(x.ndim)[::-1])))
    elif op == "Concat":
        axis = attribute(node, "axis")
        found = np.split(g, np.cumsum([part.shape[axis] for part in inputs]), axis)[index]
    elif op in ("GlobalAveragePool", "ReduceMean") and g.ndim == x.ndim:
        found = np.broadcast_to(g * (g.size / x.size), x.shape)
    elif op in ("MaxPool", "AveragePool") and x.ndim == 4:
        found = _pool_back(g, x, y if op == "MaxPool" else None, Window.of(node))
    return found


def _sum_to(g: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    if g.shape == shape:
        return g
    g = g.sum(tuple(range(g.ndim - len(shape))))
    return np.asarray(g.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True))


def _normalize_back(g: Array, x: Array, axes: tuple[int, ...]) -> Array:
    deviation = np.sqrt(x.var(axes, keepdims=True) + 1e-6)
    unit = (x - x.mean(axes, keepdims=True)) / deviation
    return np.asarray((g - g.mean(axes, keepdims=True) - unit * (g * unit).mean(axes, keepdims=True)) / deviation)


def _canvas(window: Window, shape: tuple[int, ...], g: Array, fill: float) -> tuple[Array, list[Array]]:
    """Views of a padded input: its real part, and what each tap of the window reads."""
    (down, across), (rows, columns), (height, width) = window.strides, window.dilations, g.shape[2:]
    top, left = window.pads[:2]
    tall = max(top + shape[2], (height - 1) * down + (window.kernel[0] - 1) * rows + 1)
    wide = max(left + shape[3], (width - 1) * across + (window.kernel[1] - 1) * columns + 1)
    canvas = np.full((*shape[:2], tall, wide), fill, np.float32)
    taps = [
        canvas[:, :, i * rows :: down, j * columns :: across][:, :, :height, :width]
        for i, j in np.ndindex(window.kernel)
    ]
    return canvas[:, :, top : top + shape[2], left : left + shape[3]], taps


def _convolve_back(g: Array, weight: Array, groups: int, window: Window, shape: tuple[int, ...]) -> Array:
    inner, taps = _canvas(window, shape, g, 0)
    by_tap = weight.reshape(groups, len(weight) // groups, -1, window.taps).transpose(3, 0, 2, 1)
    flat = np.ascontiguousarray(g).reshape(len(g), groups, len(weight) // groups, -1)
    for tap, matrix in zip(taps, np.ascontiguousarray(by_tap), strict=True):
        tap += (matrix * flat if matrix.shape[-1] == 1 else matrix @ flat).reshape(tap.shape)
    return inner


def _pool_back(g: Array, x: Array, maxima: Array | None, window: Window) -> Array:
    inner, taps = _canvas(window, x.shape, g, 0)
    content, readings = _canvas(window, x.shape, g, -np.inf)
    content[:] = x
    left = g.copy()
    for tap, reading in zip(taps, readings, strict=True):
        share = g / window.taps if maxima is None else left * (reading == maxima)
        tap += share
        left -= share
    return inner
