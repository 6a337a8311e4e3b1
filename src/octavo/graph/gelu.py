"""GELU as exporters spell it before opset 20: x · (1 + erf(x / √2)) / 2, in five nodes."""

import math

import onnx_ir as ir

from octavo.graph.exact.edit import nodes_of, only_user, operand, scalar_operand, variables


def gelu_nodes(first: ir.Node) -> list[ir.Node]:
    """The nodes of the GELU that starts at this Div, in running order. Empty where it starts none."""
    if first.op_type != "Div" or not math.isclose(scalar_operand(first) or 0, math.sqrt(2), rel_tol=1e-4):
        return []
    nodes = [first]
    for op in ("Erf", "Add", "Mul", "Mul"):
        if (user := only_user(nodes[-1].outputs[0], op)) is None:
            return []
        nodes.append(user)
    halving, product = sorted(nodes[3:], key=lambda node: len(variables(node)))
    whole = scalar_operand(nodes[2]) == 1 and scalar_operand(halving) == 0.5 and operand(first) in product.inputs
    return nodes if whole else []


def ends_gelu(last: ir.Node) -> bool:
    nodes = [last]
    for _ in range(4):
        nodes = [earlier for node in nodes for earlier in node.predecessors()]
    return any(gelu_nodes(node)[-1:] == [last] for node in nodes)


def order_gelus(model: ir.Model) -> bool:
    """Halves last. ONNX Runtime fuses no GELU that halves the gate, as PyTorch's exporter writes it."""
    changed = False
    for nodes in map(gelu_nodes, nodes_of(model.graph, "Div")):
        if nodes and scalar_operand(nodes[3]) == 0.5:
            source, (gate, third, fourth) = operand(nodes[0]), nodes[2:]
            half = next(value for value in third.inputs if value is not gate.outputs[0])
            for node, inputs in ((third, (source, gate.outputs[0])), (fourth, (third.outputs[0], half))):
                for index, value in enumerate(inputs):
                    node.replace_input_with(index, value)
            changed = True
    return changed
