"""Float16 weights and activations, between float32 inputs and outputs."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.config.spec import Quant
from octavo.graph import load, select, shapes, walk

_HALF = ir.DataType.FLOAT16
# Their results are types of their own choosing, or sums and powers that soon pass float16's largest number.
_STAY_FLOAT = {"Cast", "CastLike", "If", "Loop", "Scan", "Exp", "ReduceSumSquare", "ReduceProd", "CumSum"}


def halve(model: Path, quant: Quant) -> onnx.ModelProto:
    """A node stays in float32 if it is excluded, has no float16 form, or has a constant beyond float16's range."""
    halved = load.load(model)
    shapes.infer(halved)
    graph, excluded, live = halved.graph, select.excluded(halved, quant.exclude), walk.activations(halved)
    halves: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        slots = _slots(node, walk.opset(halved))
        if slots is None or node.name in excluded or live.isdisjoint(node.outputs):
            continue
        operands = list(node.inputs)
        for index in slots[0]:
            operand = operands[index]
            assert operand is not None
            operands[index] = halves[operand] = halves.get(operand) or _half(operand, node, graph)
        twin = ir.Node(
            "", node.op_type, operands, node.attributes.values(), num_outputs=len(node.outputs), name=node.name
        )
        nodes, results = [twin], list(twin.outputs)
        for index in slots[1]:
            half, whole = twin.outputs[index], node.outputs[index]
            half.name, half.type, half.shape = f"{whole.name}/fp16", ir.TensorType(_HALF), whole.shape
            nodes.append(ir.node("Cast", [half], {"to": ir.DataType.FLOAT}, name=f"{whole.name}/to_fp32"))
            results[index] = nodes[-1].outputs[0]
            halves[results[index]] = half
        ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, results)
    common.RemoveUnusedNodesPass()(halved)  # the casts between two float16 nodes, and the float32 weights
    proto: onnx.ModelProto = ir.serde.serialize_model(halved)
    return proto


def _slots(node: ir.Node, opset: int) -> tuple[list[int], list[int]] | None:
    """Which inputs and outputs become float16, or None where the node cannot."""
    if node.op_type in _STAY_FLOAT or any(
        v is not None and v.name and v.dtype is None for v in (*node.inputs, *node.outputs)
    ):
        return None
    schema = onnx.defs.get_schema(node.op_type, opset)
    inputs, outputs = (
        {
            index: formal
            for index, value in enumerate(values)
            if value is not None and value.dtype == ir.DataType.FLOAT and isinstance(value.type, ir.TensorType)
            if "tensor(float16)" in (formal := formals[min(index, len(formals) - 1)]).types
        }
        for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
    )
    constants = (walk.array(node.inputs[index]) for index in inputs)
    if any(array is not None and not _fits(array) for array in constants):
        return None
    bound = {formal.type_str for formal in inputs.values()}
    results = [index for index, formal in outputs.items() if formal.type_str in bound]
    return (list(inputs), results) if results else None


def _fits(array: np.ndarray) -> bool:
    """A lone tiny number is an epsilon, which must not round to zero."""
    magnitudes, half = np.abs(array[np.isfinite(array)]), np.finfo(np.float16)
    largest = float(magnitudes.max(initial=0))
    return largest <= float(half.max) and not 0 < largest < 16 * float(half.smallest_subnormal)


def _half(value: ir.Value, before: ir.Node, graph: ir.Graph) -> ir.Value:
    if (array := walk.array(value)) is not None:
        return walk.add_constant(graph, f"{value.name}/fp16", array.astype(np.float16))
    half = ir.val(f"{value.name}/fp16", _HALF, value.shape)
    graph.insert_before(before, ir.node("Cast", [value], {"to": _HALF}, outputs=[half], name=f"{value.name}/to_fp16"))
    return half
