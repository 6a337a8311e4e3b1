"""The graph as steps: runs of nodes that go to one integer kernel, or stay in float, together.

A convolution and the ReLU behind it are one step, for example. An operator that isn't known here is a step of its own,
of the kind FLOAT.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import onnx_ir as ir

from octavo.graph.exact.edit import attribute, clip_bounds, only_user, operand, origins, variables
from octavo.graph.exact.gelu import ends_gelu, gelu_nodes
from octavo.graph.exact.pads import zero_padding
from octavo.graph.exact.trace import dims, fixed_shape, is_float
from octavo.graph.walk import array, reads
from octavo.quantizer.network.layers import WeightLayer, channel_axis, weight_layer

UNBOUNDED = (-math.inf, math.inf)
RAGGED = ("NonMaxSuppression", "NonZero", "Compress", "Unique")  # what follows has sizes that depend on the image
SIGMOIDS = ("Sigmoid", "HardSigmoid")


class Kind(Enum):
    LAYER_TO_INTEGERS = auto()  # a layer that reads integers and writes integers
    LAYER_TO_FLOAT = auto()  # a layer that reads integers and writes float: a matrix product, or some convolutions
    ADD = auto()
    MUL = auto()
    SIGMOID = auto()  # a sigmoid or a hard sigmoid
    SWISH = auto()  # x times its own gate
    LEAKY = auto()
    POOL = auto()  # an average
    CLAMP = auto()  # a ReLU or Clip that has no layer or sum to fuse with
    MOVE = auto()  # copies or picks values without changing them, as Concat and MaxPool do
    PLAIN = auto()  # another operator that an NPU runs in integers, with one scale for each tensor
    CONVERT = auto()  # an Identity that takes a tensor from 8 bits to 16, or back
    FLOAT = auto()  # has no integer form


@dataclass(eq=False)
class Step:
    kind: Kind
    nodes: list[ir.Node]
    operands: list[ir.Value] = field(default_factory=list)  # what its integer form reads as integers
    layer: WeightLayer | None = None  # its weights, where they can be fitted
    bounds: tuple[float, float] = UNBOUNDED  # of the ReLU or Clip at its end
    last: bool = False  # no layer follows it
    gelu: bool = False  # it runs in float, where the runtime has one kernel for all its nodes

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def output(self) -> ir.Value:
        return self.outputs[0]

    @property
    def outputs(self) -> list[ir.Value]:
        """Without the optional ones that the file leaves unnamed."""
        return [value for value in self.nodes[-1].outputs if value.name]

    @property
    def unbounded_output(self) -> ir.Value:
        """The output ahead of the activation."""
        return self.output if self.bounds == UNBOUNDED else operand(self.nodes[-1])

    @property
    def is_rectified_sum(self) -> bool:
        """A sum with a ReLU behind it, as ends a ResNet's block."""
        return self.kind is Kind.ADD and self.bounds[0] == 0

    @property
    def reads(self) -> list[ir.Value]:
        """Every tensor that it needs from other steps, those that an If or a Loop captures included."""
        values = dict.fromkeys(value for node in self.nodes for value in reads(node) if array(value) is None)
        return [value for value in values if value.producer() not in self.nodes]

    @property
    def calibrated(self) -> list[ir.Value]:
        """The tensors whose statistics it needs."""
        if self.layer:
            return [self.layer.source, self.output]
        return [] if self.kind is Kind.FLOAT else [*self.operands, *self.outputs]

    @property
    def origins(self) -> frozenset[str]:
        """The names of the nodes, in the file as it was loaded, whose work it does."""
        return frozenset().union(*map(origins, self.nodes))

    def leave_in_float(self) -> None:
        """Takes away its integer form. Its weights, if it has any, are then rounded without being fitted."""
        self.kind, self.operands, self.layer = Kind.FLOAT, [], None


def find_steps(graph: ir.Graph, *, ends_in_float: bool = True) -> list[Step]:
    """The steps in running order."""
    steps, taken = [], set[ir.Node]()
    ragged: set[ir.Value] = set()
    for node in graph:
        if is_ragged := node.op_type in RAGGED or not ragged.isdisjoint(reads(node)):
            ragged.update(node.outputs)
        if node not in taken:
            steps.append(step := Step(Kind.FLOAT, [node]) if is_ragged else _step(node))
            taken.update(step.nodes)
    mark_last(steps, lambda step: step.layer is not None)
    if ends_in_float:
        _end_in_float(steps)
    return steps


def mark_last(steps: Sequence[Step], is_layer: Callable[[Step], bool]) -> None:
    feeds_a_layer: set[ir.Value] = set()
    for step in reversed(steps):
        step.last = feeds_a_layer.isdisjoint(step.outputs)
        if is_layer(step) or not step.last:
            feeds_a_layer.update(value for value in step.reads if is_float(value))


def _end_in_float(steps: list[Step]) -> None:
    """The last layers write float, so that logits don't tie. What follows them, such as a box decoder, stays float."""
    for step in steps:
        if step.last and step.layer is None:
            step.leave_in_float()
        elif step.last and step.kind is Kind.LAYER_TO_INTEGERS and _is_last_product(step):
            step.kind = Kind.LAYER_TO_FLOAT


def round_heads(steps: Sequence[Step]) -> None:
    """Changes the steps, so that the last convolutions write integers where they have more than one pixel."""
    for step in steps:
        if step.last and step.kind is Kind.LAYER_TO_FLOAT and (layer := step.layer) and layer.window:
            step.kind = Kind.LAYER_TO_INTEGERS if math.prod(dims(step.output)[2:]) > 1 else step.kind


def _is_last_product(step: Step) -> bool:
    """Only a 1×1 convolution has a kernel that writes float. Under an average, its rounding cancels anyway."""
    averaged = only_user(step.output, "GlobalAveragePool") is not None and math.prod(dims(step.output)[2:]) > 1
    return step.layer is not None and step.layer.pointwise and not averaged


def channels_last(steps: Sequence[Step], integer: Collection[Step]) -> set[ir.Value]:
    """The float tensors that ONNX Runtime keeps with their channels last.

    They lie on a path with no layer on it, which has an integer step or a Transpose at each end.
    """
    weightless = [step for step in steps if step not in integer and step.layer is None]
    starts = [*integer, *(step for step in weightless if step.node.op_type == "Transpose")]
    after_integers = {value for step in starts for value in step.outputs}
    for step in weightless:
        if not after_integers.isdisjoint(step.reads):
            after_integers.update(step.outputs)
    entering = {value for step in integer for value in step.operands}
    before_integers: set[ir.Value] = set()
    for step in reversed(weightless):
        if step.node.op_type == "Transpose" or any(v in entering or v in before_integers for v in step.outputs):
            before_integers.update(step.reads, step.outputs)
    return after_integers & before_integers


def can_be_channelwise(step: Step, *, at_any_size: bool = False) -> bool:
    """Whether it is a swish that can keep a scale for each channel. ONNX Runtime's form of that needs a fixed size."""
    if step.kind is not Kind.SWISH or not (at_any_size or fixed_shape(step.output)):
        return False
    return bool(0 < attribute(step.node, "beta", 0.5) < 1 and attribute(step.node, "alpha", 0.2) > 0)


def is_awkward_average(node: ir.Node) -> bool:
    """ONNX Runtime's integer AveragePool refuses dilations, and divides wrongly where a window overhangs the pads."""
    overhangs = attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0)
    return node.op_type == "AveragePool" and bool("dilations" in node.attributes or overhangs)


def _step(node: ir.Node) -> Step:
    if nodes := gelu_nodes(node) or ([node] if node.op_type == "Gelu" else []):
        return Step(Kind.FLOAT, nodes, gelu=True)
    if (layer := weight_layer(node)) and not _is_expectation(layer):
        if layer.window is None and channel_axis(layer.source) != len(dims(layer.source)) - 1:
            return Step(Kind.FLOAT, list(layer.nodes), layer=layer)  # it mixes the columns of a convolution's planes
        # After a GELU, a 1×1 convolution ends a transformer's block. Its sum holds outliers, so it is left in float.
        maker = layer.source.producer()
        ends_block = layer.pointwise and maker is not None and (maker.op_type == "Gelu" or ends_gelu(maker))
        kind = Kind.LAYER_TO_INTEGERS if layer.window and not ends_block else Kind.LAYER_TO_FLOAT
        return _with_activation(Step(kind, list(layer.nodes), [layer.source], layer))
    sources = [value for value in variables(node) if is_float(value)]
    if not sources or not all(map(_is_feature_map, sources)) or not all(map(is_float, node.outputs)):
        return Step(Kind.FLOAT, [node])
    op = node.op_type
    if op in SIGMOIDS and (product := only_user(node.outputs[0], "Mul")) and sources[0] in product.inputs:
        return Step(Kind.SWISH, [node, product], sources)
    if op in ("Add", "Mul") and len(sources) == 2:
        return _with_activation(Step(Kind.ADD if op == "Add" else Kind.MUL, [node], sources))
    if (bounds := clip_bounds(node)) and _holds_zero(bounds):
        return Step(Kind.CLAMP, [node], sources, bounds=bounds)
    if op in SIGMOIDS:
        return Step(Kind.SIGMOID, [node], sources)
    if op == "LeakyRelu":
        return Step(Kind.LEAKY, [node], sources)
    if op in ("GlobalAveragePool", "AveragePool") and not is_awkward_average(node):
        return Step(Kind.POOL, [node], sources)
    return Step(Kind.MOVE, [node], sources) if _moves(node, sources) else Step(Kind.FLOAT, [node])


def _is_expectation(layer: WeightLayer) -> bool:
    """One number from a softmax, as in YOLOv8's box decoder. That is part of the decoding, and no layer to quantize."""
    node = layer.source.producer()
    while node is not None and node.op_type in ("Transpose", "Reshape"):
        node = operand(node).producer()
    return layer.bias.size == 1 and node is not None and node.op_type == "Softmax"


def _is_feature_map(value: ir.Value) -> bool:
    return len(dims(value)) == 4 and 0 not in dims(value)


def _holds_zero(bounds: tuple[float, float]) -> bool:
    """Every quantized range holds zero, so only such bounds can be the ends of one."""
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
    if sources != [node.inputs[0]] or not all(len(dims(v)) in (2, 4) and 0 not in dims(v) for v in node.outputs):
        return False
    if node.op_type == "Resize":
        nearest = attribute(node, "mode", "nearest") == "nearest"
        fills_in = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        return nearest and not fills_in and dims(sources[0])[1] == dims(node.outputs[0])[1]
    if node.op_type == "Pad":
        return zero_padding(node) is not None
    return node.op_type in ("MaxPool", "Flatten", "Reshape", "Transpose", "Slice", "Split", "Gather")
