"""Reading and editing nodes, for the passes in this package and for the quantizer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.graph.walk import add_constant, array

Array = NDArray[Any]

# Operators that treat every element alike, whatever its channel, given scalar parameters.
POINTWISE = frozenset({"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu"})


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None, f"{node.name} lacks input {index}"
    return value


def constant(node: ir.Node, index: int) -> Array | None:
    """The node's input at `index`, where it is present and constant."""
    return array(node.inputs[index]) if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def set_attributes(node: ir.Node, **values: Any) -> None:
    for converted in ir.convenience.convert_attributes(values):
        node.attributes[converted.name] = converted


def variables(node: ir.Node) -> list[ir.Value]:
    """The inputs that depend on the image."""
    return [value for value in node.inputs if value is not None and array(value) is None]


def only_user(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads `value`, if nothing else does and it is of one of these types."""
    users = value.consumers()
    if len(users) != 1 or value.is_graph_output() or users[0].graph is not value.graph:
        return None
    return users[0] if not op_types or users[0].op_type in op_types else None


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.op_type in op_types else None


def nodes_of(graph: ir.Graph, *op_types: str) -> Iterator[ir.Node]:
    """Nodes of these types whose results are still used; the graph may be edited meanwhile."""
    for node in [n for n in graph if n.op_type in op_types]:
        if node.graph is graph and any(value.uses() or value.is_graph_output() for value in node.outputs):
            yield node


def clip_bounds(node: ir.Node) -> tuple[float, float] | None:
    """The limits of a Relu, or of a Clip whose limits are constant."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    if node.op_type != "Clip" or len(variables(node)) > 1:
        return None
    low, high = constant(node, 1), constant(node, 2)
    return -np.inf if low is None else low.item(), np.inf if high is None else high.item()


def scalar_operand(node: ir.Node) -> float | None:
    """The number in `x + c`, `c * x`, `x / c` and the like."""
    for index in (1, 0) if node.op_type in ("Add", "Mul") else (1,):
        value = constant(node, index)
        if value is not None and value.size == 1 and value.ndim <= 1 and len(variables(node)) == 1:
            return float(value.item())
    return None


def origins(node: ir.Node) -> frozenset[str]:
    """The names of the nodes, in the graph as it was loaded, whose work this node does."""
    names: frozenset[str] = node.meta.get("origins", frozenset({node.name}))
    return names


def absorb(node: ir.Node, *others: ir.Node) -> None:
    node.meta["origins"] = origins(node).union(*map(origins, others))


def _register(graph: ir.Graph, content: Array) -> ir.Value:
    return add_constant(graph, f"exact/{len(graph.initializers)}", content)


def set_constant(node: ir.Node, index: int, content: Array) -> None:
    """Gives the node a constant of its own, so that one it shared stays as it was."""
    assert node.graph is not None
    node.resize_inputs(max(index + 1, len(node.inputs)))
    node.replace_input_with(index, _register(node.graph, content))


def insert(before: ir.Node, op_type: str, inputs: Sequence[ir.Value | Array | None], **attributes: Any) -> ir.Value:
    """A new node ahead of `before`, standing for the same original nodes."""
    graph = before.graph
    assert graph is not None
    values = [_register(graph, item) if isinstance(item, np.ndarray) else item for item in inputs]
    graph.meta["nodes"] = count = graph.meta.get("nodes", 0) + 1
    node = ir.node(op_type, values, attributes, name=f"{before.name}/{op_type}{count}")
    node.outputs[0].name = f"{node.name}/out"
    node.meta["origins"] = origins(before)
    graph.insert_before(before, node)
    return node.outputs[0]


def insert_copy(node: ir.Node, inputs: Sequence[ir.Value | None]) -> ir.Value:
    """The same operator with the same attributes, on other inputs."""
    return insert(node, node.op_type, inputs, **{name: item.value for name, item in node.attributes.items()})


def original_name(value: ir.Value) -> str:
    """The name of the tensor, in the graph as it was loaded, that this one took the place of."""
    return str(value.name if value.is_graph_output() else value.meta.get("stands_for", value.name))


def replace(old: ir.Value, new: ir.Value) -> None:
    """Points every reader of `old` at `new`. A graph output keeps its name and shape."""
    producer = old.producer()
    if old.is_graph_output():
        assert producer is not None
        if new.uses() or new.is_graph_output() or new.producer() is None:
            new = insert(producer, "Identity", [new])
        old.name, new.name = f"{old.name}/replaced", old.name
        new.type, new.shape = old.type, old.shape
    elif set(new.consumers()) <= {producer}:
        new.meta["stands_for"] = original_name(old)
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
    _drop_unused(producer)


def rewire(node: ir.Node, index: int, value: ir.Value) -> None:
    """Feeds one input from elsewhere, and drops the nodes that only served it."""
    producer = operand(node, index).producer()
    node.replace_input_with(index, value)
    _drop_unused(producer)


def _drop_unused(node: ir.Node | None) -> None:
    if node is None or node.graph is None or any(value.uses() or value.is_graph_output() for value in node.outputs):
        return
    feeders = node.predecessors()
    node.graph.remove(node, safe=True)
    for feeder in feeders:
        _drop_unused(feeder)
