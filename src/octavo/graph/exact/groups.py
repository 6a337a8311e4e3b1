"""Splits a convolution of a few wide groups into dense branches, which have the fast kernels."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import POINTWISE, insert, insert_copy, nodes_of, only_user, operand, replace, variables

MOST_GROUPS = 4
FEWEST_CHANNELS = 16


def split_groups(graph: ir.Graph) -> bool:
    """The branches reach back to the dense convolution that made the channels, so that nothing has to be sliced."""
    changed = False
    for conv in filter(None, map(Conv.of, nodes_of(graph, "Conv"))):
        wide = 1 < conv.groups <= MOST_GROUPS and conv.weight.shape[1] >= FEWEST_CHANNELS
        if wide and (chain := _chain(conv)):
            last = conv.node
            while (user := only_user(last.outputs[0], *POINTWISE)) and len(variables(user)) == 1:
                chain.append(last := user)
            branches = [_branch(chain, index, conv.groups) for index in range(conv.groups)]
            replace(last.outputs[0], insert(last, "Concat", branches, axis=1))
            changed = True
    return changed


def _chain(grouped: Conv) -> list[ir.Node]:
    """The nodes from a dense convolution to this one, if all between keep its groups apart."""
    chain = [grouped.node]
    while (node := operand(chain[0]).producer()) and only_user(node.outputs[0]):
        chain.insert(0, node)
        conv = Conv.of(node)
        if conv and conv.dense:
            return chain
        if not (conv.groups % grouped.groups == 0 if conv else node.op_type in POINTWISE and len(variables(node)) == 1):
            break
    return []


def _branch(chain: list[ir.Node], index: int, count: int) -> ir.Value:
    value = operand(chain[0])
    for node in chain:
        if conv := Conv.of(node):
            weight, bias = (np.split(part, count)[index] for part in (conv.weight, conv.bias))
            value = conv.copy(node, value, weight, bias, max(conv.groups // count, 1))
        else:
            value = insert_copy(node, [value, *node.inputs[1:]])
    return value
