"""Converts a graph to another opset."""

import functools
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import defs, version_converter

from octavo.core.errors import OctavoError
from octavo.graph import probe
from octavo.graph.tidy import settle_ir_version
from octavo.graph.walk import add_constant, array, opset
from octavo.runtimes.ort.errors import reason

OLDEST = 13  # the first with per-channel QuantizeLinear


@functools.cache
def loads(version: int, ir_version: int = 7, operator: str = "Relu") -> bool:
    """Whether the installed runtime takes this opset and IR version. The onnx package usually knows later ones."""
    x = ir.val("x", ir.DataType.FLOAT, [])
    node = ir.node(operator, [x] * defs.get_schema(operator).min_input, outputs=[ir.val("y")])
    graph = ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": version}, name="probe")
    try:
        probe.run(ir.Model(graph, ir_version=ir_version), None)
    except probe.RunError:
        return False
    return True


def newest() -> int:
    return next(version for version in range(defs.onnx_opset_version(), 0, -1) if loads(version))


def quantizable(version: int) -> int:
    """The nearest opset to quantize in. A runtime may load the newest one before it has that one's QuantizeLinear."""
    return next((each for each in range(version, OLDEST, -1) if loads(each, operator="QuantizeLinear")), OLDEST)


def convert(model: ir.Model, version: int) -> bool:
    current = opset(model)
    if version > current:
        _raise(model, version)
    elif version < current:
        for node in [node for node in model.graph.all_nodes() if not node.domain]:
            _lower(node, current, version)
        model.opset_imports[""] = version
    settle_ir_version(model)
    return version != current


def _raise(model: ir.Model, version: int) -> None:
    current = opset(model)
    try:
        converted = version_converter.convert_version(ir.serde.serialize_model(model), version)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise OctavoError(
            f"could not convert the model from opset {current} to {version}: {reason(error)}. "
            f'Export it at opset {version}, or cut before that operator with "outputs:".'
        ) from error
    model.graph = ir.serde.deserialize_model(converted).graph
    for node in model.graph.all_nodes():
        node.version = None
        if current < 11 and node.op_type == "Resize":
            # The converter leaves these at their new defaults, which shift the image by half a pixel.
            node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
            node.attributes.add(ir.AttrString("nearest_mode", "floor"))


def _lower(node: ir.Node, current: int, version: int) -> None:
    """The onnx converter lacks most steps down, though from opset 13 on operators have mostly just gained options."""
    graph = node.graph
    assert isinstance(graph, ir.Graph)
    node.version = None
    if node.op_type == "HardSwish" and version < 14:
        gate = ir.node("HardSigmoid", node.inputs, {"alpha": 1 / 6}, outputs=[ir.val(f"{node.outputs[0].name}_gate")])
        product = ir.node("Mul", [node.inputs[0], gate.outputs[0]], name=node.name)
        ir.convenience.replace_nodes_and_values(graph, node, [node], [gate, product], node.outputs, product.outputs)
        return
    if not defs.has(node.op_type, version):
        raise _blocked(node, current, version, "it does not exist there")
    old, new = defs.get_schema(node.op_type, current), defs.get_schema(node.op_type, version)
    if "axes" in new.attributes and len(node.inputs) == 2 and (axes := array(node.inputs[1])) is not None:
        node.attributes.add(ir.AttrInt64s("axes", axes.ravel().tolist()))
        node.resize_inputs(1)
    if "num_outputs" in node.attributes and "num_outputs" not in new.attributes:
        _spell_out_split(node, graph)
    if node.op_type == "Reshape" and version < 14:
        target = array(node.inputs[1])
        if target is None or target.all():
            node.attributes.pop("allowzero", None)
    for name in [name for name in node.attributes if name not in new.attributes]:
        if node.attributes.pop(name).value != _default(old, name):
            raise _blocked(node, current, version, f'it has no "{name}" there')
    if any(value is not None for value in node.inputs[new.max_input :]):
        raise _blocked(node, current, version, f"it takes at most {new.max_input} inputs there")
    node.resize_inputs(min(len(node.inputs), new.max_input))


def _spell_out_split(node: ir.Node, graph: ir.Graph) -> None:
    parts, source = node.attributes.pop("num_outputs").as_int(), node.inputs[0]
    length = source.shape[node.attributes.get_int("axis", 0)] if source is not None and source.shape else None
    if isinstance(length, int) and length % parts:
        step = -(-length // parts)
        lengths = np.array([step] * (parts - 1) + [length - step * (parts - 1)], np.int64)
        node.resize_inputs(2)
        node.replace_input_with(1, add_constant(graph, f"{node.outputs[0].name}_lengths", lengths))


def _default(schema: defs.OpSchema, name: str) -> Any:
    default = schema.attributes[name].default_value
    return ir.serde.deserialize_attribute(default).value if default.name else None


def _blocked(node: ir.Node, current: int, version: int, why: str) -> OctavoError:
    return OctavoError(
        f'opset: {node.op_type} (node "{node.name}") blocks the conversion from {current} to {version}: {why}. '
        'Choose a later opset, or cut before that node with "outputs:".'
    )
