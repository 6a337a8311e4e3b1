"""Small questions and edits that many passes share."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx
import onnx_ir as ir

from octavo.core.arrays import Array


def graphs(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the model's functions, and the bodies of If, Loop and Scan at any depth."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [*proto.functions, proto.graph]
    while pending:
        yield (graph := pending.pop())
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            pending.extend([attribute.g] if attribute.HasField("g") else attribute.graphs)


def nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in graphs(proto) for node in graph.node)


def inputs(model: ir.Model) -> list[ir.Value]:
    """What a caller must feed. Old files list their weights as inputs too."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


def array(value: ir.Value | None) -> Array | None:
    """The tensor's content, where that is constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def add_constant(graph: ir.Graph, name: str, content: Array) -> ir.Value:
    while name in graph.initializers:
        name += "_"
    value = ir.val(name, const_value=ir.tensor(np.asarray(content, order="C"), name=name))
    value.dtype, value.shape = ir.DataType.from_numpy(content.dtype), ir.Shape(content.shape)
    graph.register_initializer(value)
    return value


def reads(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, with the outer tensors that its bodies use."""
    used = [value for value in node.inputs if value is not None]
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            body = attribute.as_graph()
            inner = [*body.outputs, *(value for child in body for value in reads(child))]
            used += [value for value in inner if value.graph is not body]
    return used


def downstream(
    graph: ir.Graph, sources: Iterable[ir.Value], through: Callable[[ir.Node], bool] = lambda _: True
) -> set[ir.Value]:
    """`sources` and all that is computed from them by the nodes that `through` admits."""
    reached = set(sources)
    for node in graph:
        if through(node) and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return reached


def activations(model: ir.Model) -> set[ir.Value]:
    """The tensors that depend on the inputs' values, not just on their shapes."""
    return downstream(model.graph, inputs(model), lambda node: node.op_type not in ("Shape", "Size"))


def forget_shapes(model: ir.Model) -> None:
    """Drops what the file says of computed tensors' sizes, for when the inputs' have changed."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            known = value.is_graph_output() and value.shape is not None
            value.shape = ir.Shape([None] * len(value.shape or ())) if known else None
