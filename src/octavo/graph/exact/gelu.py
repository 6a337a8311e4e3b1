"""GELU as exporters spell it before opset 20: x · (1 + erf(x / √2)) / 2, in five nodes."""

import math

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import constant, insert, nodes_of, only_user, operand, replace, scalar_operand


def _gate(first: ir.Node) -> ir.Value | None:
    """`1 + erf(x / √2)`, where that starts at this node."""
    if first.op_type != "Div" or not math.isclose(scalar_operand(first) or 0, math.sqrt(2), rel_tol=1e-4):
        return None
    erf = only_user(first.outputs[0], "Erf")
    add = erf and only_user(erf.outputs[0], "Add")
    is_float32 = (divisor := constant(first, 1)) is not None and divisor.dtype == np.float32
    return add.outputs[0] if add and scalar_operand(add) == 1 and is_float32 else None


def gelu_nodes(first: ir.Node) -> list[ir.Node]:
    """The nodes of the GELU that starts here, in the order of `order_gelus`. Empty where none starts."""
    gate = _gate(first)
    product = gate and only_user(gate, "Mul")
    halving = product and only_user(product.outputs[0], "Mul")
    if not (gate and product and halving) or operand(first) not in product.inputs or scalar_operand(halving) != 0.5:
        return []
    erf = first.successors()[0]
    return [first, erf, erf.successors()[0], product, halving]


def ends_gelu(last: ir.Node) -> bool:
    nodes = [last]
    for _ in range(4):
        nodes = [earlier for node in nodes for earlier in node.predecessors()]
    return any(gelu_nodes(node)[-1:] == [last] for node in nodes)


def order_gelus(model: ir.Model) -> bool:
    """Halves last, where the exporter halved the input or the gate. ONNX Runtime fuses none that halves the gate."""
    changed = False
    for first in nodes_of(model.graph, "Div"):
        if (gate := _gate(first)) is None or (product := only_user(gate, "Mul")) is None:
            continue
        source, last = operand(first), None
        if scalar_operand(product) == 0.5:
            last = only_user(product.outputs[0], "Mul")
            last = last if last and source in last.inputs else None
        elif any(
            scalar_operand(node) == 0.5
            for node in source.consumers()
            if node in product.predecessors() and node.op_type == "Mul"
        ):
            last = product
        if last:
            replace(
                last.outputs[0], insert(last, "Mul", [insert(last, "Mul", [source, gate]), np.array(0.5, np.float32)])
            )
            changed = True
    return changed
