"""Folds a Pad of zeros into the convolution that follows it."""

from dataclasses import replace as changed

import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import absorb, attribute, constant, made_by, nodes_of, operand, rewire, variables


def fold_pads(graph: ir.Graph) -> bool:
    folded = False
    for conv in filter(None, map(Conv.of, nodes_of(graph, "Conv"))):
        pad = made_by(operand(conv.node), "Pad")
        amounts = None if pad is None else zero_padding(pad)
        if pad is None or amounts is None or conv.pads_vary or any(amounts[i] for i in (0, 1, 4, 5)):
            continue
        window = conv.window
        pads = tuple(own + amounts[i] for own, i in zip(window.pads, (2, 3, 6, 7), strict=True))
        changed(window, pads=pads).write(conv.node)
        absorb(conv.node, pad)
        rewire(conv.node, 0, operand(pad))
        folded = True
    return folded


def zero_padding(pad: ir.Node) -> list[int] | None:
    """The eight amounts of a Pad that adds zeros around a four-dimensional tensor."""
    amounts, fill = constant(pad, 1), constant(pad, 2)
    if attribute(pad, "mode", "constant") != "constant" or len(variables(pad)) > 1 or constant(pad, 3) is not None:
        return None
    if amounts is None or len(amounts) != 8 or amounts.min() < 0 or (fill is not None and fill.any()):
        return None
    return [int(amount) for amount in amounts]
