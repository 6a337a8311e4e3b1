"""Reverse-mode gradients through an ONNX graph. They only rank layers, so rare operators are approximated."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import Array, attribute, clip_bounds, variables
from octavo.graph.exact.trace import is_float, session
from octavo.graph.tape import Tape
from octavo.graph.walk import array, reads

Inputs = list[Array]

MOVES = frozenset({"Slice", "Gather", "Pad", "Resize", "DepthToSpace", "SpaceToDepth", "Expand", "Tile"})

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


def as_tensor(result: object) -> Array:
    """What the runtime gave for a value, as one array. A sequence's elements are joined end to end."""
    if isinstance(result, list):
        return np.concatenate([np.ravel(element) for element in result] or [np.zeros(0, np.float32)])
    return np.asarray(result)


class Backward:
    """Carries gradients from some tensors back to all that they depend on."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._routes: dict[ir.Node, list[Array]] = {}
        self._mirrors: dict[ir.Node, ort.InferenceSession] = {}

    def run(
        self, tensors: Mapping[ir.Value, Array], seeds: Mapping[ir.Value, Array], random: np.random.Generator
    ) -> Iterator[tuple[ir.Value, Array]]:
        """Yields each tensor's gradient as soon as it is whole. `tensors` are the values of one forward run."""
        gradients = dict(seeds)
        for node in reversed(self._model.graph):
            outputs = [value for value in node.outputs if value.name]
            if not any(value in gradients for value in outputs):
                continue
            outgoing = [gradients.pop(v) if v in gradients else np.zeros(tensors[v].shape, np.float32) for v in outputs]
            yield from zip(outputs, outgoing, strict=True)
            captured = [value for value in dict.fromkeys(reads(node)) if value not in node.inputs]
            sources = [*node.inputs, *captured]
            inputs = [np.asarray(tensors[v] if v is not None and v in tensors else array(v)) for v in sources]
            for index, value in enumerate(sources):
                if value is not None and value in tensors and tensors[value].dtype.kind == "f":
                    found = self._through(node, index, outgoing, inputs, tensors[outputs[0]], random)
                    found = _sum_to(found, inputs[index].shape).astype(np.float32, copy=False)
                    if not np.isfinite(found.sum()):  # from a mask of minus infinity; it would spoil all before it
                        found = np.nan_to_num(found, posinf=0, neginf=0)
                    gradients[value] = gradients[value] + found if value in gradients else found
        yield from gradients.items()

    def _through(
        self, node: ir.Node, index: int, outgoing: Inputs, inputs: Inputs, y: Array, random: np.random.Generator
    ) -> Array:
        """The gradient of one input. `outgoing` are those of the node's outputs, and `y` is the first one's value."""
        g, x = outgoing[0], inputs[index]
        if index == 0 and (conv := Conv.of(node)):
            return self._convolve_back(conv, g, x.shape)
        if index == 0 and node.op_type == "Split":
            return np.concatenate(outgoing, attribute(node, "axis", 0))
        float_sources = [value for value in variables(node) if is_float(value)]
        if index == 0 and node.op_type in MOVES and float_sources == [node.inputs[0]]:
            # Each output element is a copy of one input element, which collects the gradients of its copies.
            pairs = zip(self._routes_of(node, inputs, outgoing), outgoing, strict=True)
            return np.asarray(sum(np.bincount(ids, g.ravel(), x.size + 1) for ids, g in pairs))[1:].reshape(x.shape)
        if (found := _differentiate(node, index, g, inputs, y)) is not None:
            return found
        # An operator without a rule is taken to pass noise on at the strength that it came with.
        if len(outgoing) == 1 and g.shape == x.shape:
            return g
        strength = math.hypot(*(float(np.linalg.norm(g)) for g in outgoing))
        return random.standard_normal(x.shape, np.float32) * np.float32(strength / math.sqrt(max(x.size, 1)))

    def _convolve_back(self, conv: Conv, g: Array, shape: tuple[int, ...]) -> Array:
        """It is a convolution too: of the gradient, spread out by the strides, with the weights mirrored."""
        window = conv.window
        if conv.dense and window.taps == 1 and window.strides == (1, 1) and not any(window.pads):
            return np.asarray(conv.weight[:, :, 0, 0].T @ g.reshape(*g.shape[:2], -1)).reshape(shape)
        if conv.node not in self._mirrors:
            self._mirrors[conv.node] = _mirrored(conv)
        reach = [(k - 1) * d for k, d in zip(window.kernel, window.dilations, strict=True)]
        (down, across), (top, left) = window.strides, window.pads[:2]
        height = max(top + shape[2], (g.shape[2] - 1) * down + 1) + reach[0]
        width = max(left + shape[3], (g.shape[3] - 1) * across + 1) + reach[1]
        spread = np.zeros((*g.shape[:2], height, width), np.float32)
        spread[:, :, reach[0] :: down, reach[1] :: across][:, :, : g.shape[2], : g.shape[3]] = g
        (padded,) = self._mirrors[conv.node].run(None, {"gradient": spread})
        return np.asarray(padded[:, :, top : top + shape[2], left : left + shape[3]])

    def _routes_of(self, node: ir.Node, inputs: Inputs, outgoing: Inputs) -> list[Array]:
        """Found once for a node, unless its sizes change from one sample to the next."""
        routes = self._routes.get(node, [])
        same_sizes = [ids.size for ids in routes] == [g.size for g in outgoing]
        if not same_sizes or any(ids.max(initial=0) > inputs[0].size for ids in routes):
            routes = self._routes[node] = [ids.ravel().astype(np.intp) for ids in self._route(node, inputs)]
        return routes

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
        results = session(alone, proto.output, optimize=False).run(None, {})
        return [np.nan_to_num(ids).clip(0, inputs[0].size) for ids in results]  # a Pad's fill comes from nowhere


def _mirrored(conv: Conv) -> ort.InferenceSession:
    """The convolution with its inputs and outputs swapped, its window turned by half, and no strides or pads."""
    by_group = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
    gradient = ir.val("gradient", ir.DataType.FLOAT, [None] * 4)
    tape = Tape(graph := ir.Graph([gradient], [], nodes=[], opset_imports={"": 13}, name="mirrored"), "mirrored")
    weight = by_group.reshape(-1, *by_group.shape[2:])
    result = tape.add("Conv", gradient, weight, group=conv.groups, dilations=conv.window.dilations)
    graph.extend(tape.nodes)
    return session(ir.to_proto(ir.Model(graph, ir_version=7)), [str(result.name)])


def _differentiate(node: ir.Node, index: int, g: Array, inputs: Inputs, y: Array) -> Array | None:
    """The gradient of input `index` from the output's gradient `g`, or None where the operator has no rule."""
    op, x = node.op_type, inputs[index]
    found: Array | None = None
    if index == 0 and (bounds := clip_bounds(node)):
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
    """Normalising removes the mean and the length, so the gradient loses its parts along both."""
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


def _pool_back(g: Array, x: Array, maxima: Array | None, window: Window) -> Array:
    """An average shares the gradient among its taps. A maximum gives all of it to the first tap that reached it."""
    inner, taps = _canvas(window, x.shape, g, 0)
    content, readings = _canvas(window, x.shape, g, -np.inf)
    content[:] = x
    left = g.copy()
    for tap, reading in zip(taps, readings, strict=True):
        share = g / window.taps if maxima is None else left * (reading == maxima)
        tap += share
        left -= share
    return inner
