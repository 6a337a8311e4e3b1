"""The graph as steps: runs of nodes that go to one integer kernel, or stay in float, together."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import onnx_ir as ir

from octavo.graph.exact.edit import array, attribute, clip_bounds, only_user, operand, origins, variables
from octavo.graph.exact.pads import zero_padding
from octavo.graph.exact.trace import dims, is_float, template
from octavo.quantizer.layers import Affine, affine, channel_axis

UNBOUNDED = (-math.inf, math.inf)
RAGGED = ("NonMaxSuppression", "NonZero", "Compress", "Unique")  # what follows has sizes that depend on the image
GATES = ("Sigmoid", "HardSigmoid")


class Kind(Enum):
    CONV = auto()
    LINEAR = auto()  # a layer that reads integers and writes float
    ADD = auto()
    MUL = auto()
    GATE = auto()
    SWISH = auto()  # x times its own gate
    LEAKY = auto()
    POOL = auto()
    CLAMP = auto()
    MOVE = auto()  # copies or picks values without changing them
    FLOAT = auto()  # has no integer form


@dataclass(eq=False)
class Step:
    """`operands` are what the integer form reads as integers. `bounds` are those of an activation at its end."""

    kind: Kind
    nodes: list[ir.Node]
    operands: list[ir.Value] = field(default_factory=list)
    layer: Affine | None = None
    bounds: tuple[float, float] = UNBOUNDED
    last: bool = False

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def outputs(self) -> list[ir.Value]:
        return list(self.nodes[-1].outputs)

    @property
    def unbounded_output(self) -> ir.Value:
        """The output ahead of the activation."""
        return self.output if self.bounds == UNBOUNDED else operand(self.nodes[-1])

    @property
    def reads(self) -> list[ir.Value]:
        """Every tensor that it needs from other steps, those that an If or a Loop captures included."""
        inside = [inner for node in self.nodes for inner in (node, *_nested(node))]
        values = [v for node in inside for v in variables(node) if v.graph is self.node.graph]
        return [value for value in dict.fromkeys(values) if value.producer() not in self.nodes]

    @property
    def origins(self) -> frozenset[str]:
        return frozenset().union(*map(origins, self.nodes))


@dataclass(frozen=True)
class Placement:
    """Steps that are neither `integer` nor `exact` run in float, from 8-bit weights if they have any."""

    integer: frozenset[Step] = frozenset()
    channelwise: frozenset[Step] = frozenset()  # integer swishes that keep a scale for each channel
    exact: frozenset[Step] = frozenset()


def between_integers(steps: Sequence[Step], integer: Collection[Step]) -> set[ir.Value]:
    """Tensors on a float path between integer steps with no layer on it. ONNX Runtime keeps these channels-last."""
    plain = [step for step in steps if step not in integer and step.layer is None]
    after = {value for step in integer for value in step.outputs}
    before: set[ir.Value] = set()
    for step in plain:
        if not after.isdisjoint(step.reads):
            after.update(step.outputs)
    entering = {value for step in integer for value in step.operands}
    for step in reversed(plain):
        if any(value in entering or value in before for value in step.outputs):
            before.update(step.reads, step.outputs)
    return after & before


def can_be_channelwise(step: Step) -> bool:
    offset, slope = attribute(step.node, "beta", 0.5), attribute(step.node, "alpha", 0.2)
    return step.kind is Kind.SWISH and template(step.output) is not None and 0 < offset < 1 and slope > 0


def find_steps(graph: ir.Graph) -> list[Step]:
    """In running order. What follows the last layers, such as a softmax or a box decoder, has no integer form."""
    steps, taken = [], set[ir.Node]()
    ragged: set[ir.Value | None] = set()
    for node in graph:
        if node.op_type in RAGGED or not ragged.isdisjoint(node.inputs):
            ragged.update(node.outputs)
        if node not in taken:
            steps.append(step := Step(Kind.FLOAT, [node]) if node.outputs[0] in ragged else _step(node))
            taken.update(step.nodes)
    feeding: set[ir.Value] = set()
    for step in reversed(steps):
        step.last = feeding.isdisjoint(step.outputs)
        if step.layer or not step.last:
            feeding.update(value for value in step.reads if is_float(value))
        if not step.last:
            continue
        if step.layer is None:
            step.kind, step.operands = Kind.FLOAT, []
        elif step.layer and step.layer.pointwise and not _is_averaged(step.output):
            step.kind = Kind.LINEAR
    return steps


def _is_averaged(value: ir.Value) -> bool:
    return only_user(value, "GlobalAveragePool") is not None and math.prod(dims(value)[2:]) > 1


def _nested(node: ir.Node) -> list[ir.Node]:
    graphs = [item.as_graph() for item in node.attributes.values() if item.type == ir.AttributeType.GRAPH]
    return [inner for graph in graphs for inner in graph.all_nodes()]


def _step(node: ir.Node) -> Step:
    if layer := affine(node):
        if layer.window is None and channel_axis(layer.source) != len(dims(layer.source)) - 1:
            return Step(Kind.FLOAT, list(layer.nodes), layer=layer)
        kind = Kind.CONV if layer.window else Kind.LINEAR
        return _with_activation(Step(kind, list(layer.nodes), [layer.source], layer))
    sources = [value for value in variables(node) if is_float(value)]
    if not sources or any(len(dims(value)) != 4 for value in sources) or not all(map(is_float, node.outputs)):
        return Step(Kind.FLOAT, [node])
    op = node.op_type
    if op in GATES and (product := only_user(node.outputs[0], "Mul")) and sources[0] in product.inputs:
        return Step(Kind.SWISH, [node, product], sources)
    if op in ("Add", "Mul") and len(sources) == 2:
        return _with_activation(Step(Kind.ADD if op == "Add" else Kind.MUL, [node], sources))
    if bounds := clip_bounds(node):
        return Step(Kind.CLAMP, [node], sources, bounds=bounds) if _holds_zero(bounds) else Step(Kind.FLOAT, [node])
    simple = {"LeakyRelu": Kind.LEAKY, "GlobalAveragePool": Kind.POOL, "AveragePool": Kind.POOL}
    kind = Kind.GATE if op in GATES else Kind.MOVE if _moves(node, sources) else simple.get(op, Kind.FLOAT)
    return Step(kind, [node], [] if kind is Kind.FLOAT else sources)


def _holds_zero(bounds: tuple[float, float]) -> bool:
    return bounds[0] <= 0 < bounds[1]


def _with_activation(step: Step) -> Step:
    user = only_user(step.output, "Relu", "Clip")
    if user and (bounds := clip_bounds(user)) and _holds_zero(bounds) and bounds != UNBOUNDED:
        step.nodes.append(user)
        step.bounds = bounds
    return step


def _moves(node: ir.Node, sources: list[ir.Value]) -> bool:
    if node.op_type == "Concat":
        return all(array(value) is None for value in node.inputs)
    if sources != [node.inputs[0]] or not all(len(dims(value)) in (2, 4) for value in node.outputs):
        return False
    if node.op_type == "Resize":
        return bool(attribute(node, "mode", "nearest") == "nearest") and dims(sources[0])[1] == dims(node.outputs[0])[1]
    if node.op_type == "Pad":
        return zero_padding(node) is not None
    return node.op_type in ("MaxPool", "Flatten", "Reshape", "Transpose", "Slice", "Split", "Gather")
