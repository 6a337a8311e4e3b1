"""Turns a depth multiplier into a true depthwise convolution over repeated channels."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import POINTWISE, insert, nodes_of, only_user, operand, variables


def expand_multipliers(graph: ir.Graph) -> bool:
    changed = False
    for conv in filter(None, map(Conv.of, nodes_of(graph, "Conv"))):
        outputs, width = conv.weight.shape[:2]
        if conv.dense or width != 1 or outputs == conv.groups:
            continue
        source, times = operand(conv.node), outputs // conv.groups
        if reader := _dense_reader(conv.node):
            # Whole copies are cheaper than repeating each channel, and the reader's weights undo their order.
            order = np.arange(outputs).reshape(-1, times).T.ravel()
            repeated = insert(conv.node, "Concat", [source] * times, axis=1)
            reader.update(reader.weight[:, order], reader.bias)
        else:
            order = np.arange(outputs)
            repeated = insert(conv.node, "Gather", [source, order // times], axis=1)
        conv.node.replace_input_with(0, repeated)
        conv.update(conv.weight[order], conv.bias[order], groups=outputs)
        changed = True
    return changed


def _dense_reader(node: ir.Node) -> Conv | None:
    user = only_user(node.outputs[0])
    while user is not None and user.op_type in POINTWISE and len(variables(user)) == 1:
        user = only_user(user.outputs[0])
    conv = Conv.of(user)
    return conv if conv and conv.dense else None
