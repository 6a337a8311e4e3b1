"""Turns a convolution whose output channels are then split into one convolution for each part.

With the channels last, a Split copies a few bytes for each pixel, which takes about as long as a narrow layer. Apart,
the parts also get scales of their own.
"""

from itertools import accumulate

import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import POINTWISE, attribute, insert_copy, made_by, nodes_of, operand, replace, variables
from octavo.graph.exact.trace import dims

FEWEST_CHANNELS = 16  # in a part, since the kernels compute so many at once


def fold_splits(graph: ir.Graph) -> bool:
    changed = False
    for split in nodes_of(graph, "Split"):
        activation = _activation(operand(split))
        source = operand(activation[0] if activation else split)
        conv, nodes = Conv.of(source.producer()), {split, *activation}
        if not conv or not conv.dense or attribute(split, "axis", 0) % 4 != 1:
            continue
        widths, inner = [dims(value)[1] for value in split.outputs], [source, *(n.outputs[0] for n in activation)]
        if min(widths) < FEWEST_CHANNELS or any(v.is_graph_output() or set(v.consumers()) - nodes for v in inner):
            continue
        parts = {}
        for output, width, end in zip(split.outputs, widths, accumulate(widths), strict=True):
            own = slice(end - width, end)
            copies = {source: conv.copy(conv.node, operand(conv.node), conv.weight[own], conv.bias[own], 1)}
            for node in activation:
                inputs = [value and copies.get(value, value) for value in node.inputs]
                copies[node.outputs[0]] = insert_copy(node, inputs)
            parts[output] = copies[operand(split)]
        for output in [each for each in parts if each.uses() or each.is_graph_output()]:
            replace(output, parts[output])
        changed = True
    return changed


def _activation(value: ir.Value) -> list[ir.Node]:
    """The nodes of the activation function that gives this tensor: one operator, or a gate and its product."""
    if product := made_by(value, "Mul"):
        gates = [gate for factor in variables(product) if (gate := made_by(factor, "Sigmoid", "HardSigmoid"))]
        return [gates[0], product] if gates and operand(gates[0]) in product.inputs else []
    node = made_by(value, *POINTWISE)
    return [node] if node and len(variables(node)) == 1 else []
