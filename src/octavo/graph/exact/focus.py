"""Folds a rearrangement of pixels or channels ahead of a convolution into its weights.

YOLO's Focus layer is the usual case: a space-to-depth and a 3×3 convolution are one 6×6 convolution of stride 2.
"""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import absorb, attribute, constant, made_by, nodes_of, operand, rewire, variables
from octavo.graph.exact.trace import dims, fixed_shape

Phases = list[tuple[int, int]]  # the row and column, within a block, of each group of channels
TO_THE_END = 2**31 - 1  # exporters write an open end of a slice as this, or as a larger number


def fold_focus(graph: ir.Graph) -> bool:
    changed = False
    for node in nodes_of(graph, "Conv"):
        for fold in (_fold_channel_order, _fold_blocks):
            conv = Conv.of(node)
            changed |= conv is not None and conv.dense and fold(conv)
    return changed


def _fold_channel_order(conv: Conv) -> bool:
    gather = made_by(operand(conv.node), "Gather")
    order = None if gather is None else constant(gather, 1)
    if gather is None or order is None or order.ndim != 1 or attribute(gather, "axis", 0) != 1:
        return False
    if sorted(order) != list(range(dims(operand(gather))[1])):
        return False
    conv.update(conv.weight[:, np.argsort(order)], conv.bias)
    absorb(conv.node, gather)
    rewire(conv.node, 0, operand(gather))
    return True


def _fold_blocks(conv: Conv) -> bool:
    mover = made_by(operand(conv.node), "SpaceToDepth", "Concat")
    found = mover and (_space_to_depth(mover) if mover.op_type == "SpaceToDepth" else _strided_slices(mover))
    if not mover or not found or conv.pads_vary or (window := conv.window).dilations != (1, 1):
        return False
    source, block, phases = found
    parts = np.split(conv.weight, len(phases), axis=1)
    weight = np.zeros((*parts[0].shape[:2], *(block * k for k in window.kernel)), np.float32)
    for (row, column), part in zip(phases, parts, strict=True):
        weight[:, :, row::block, column::block] += part
    conv.update(weight, conv.bias)
    strides, pads = (tuple(block * n for n in sizes) for sizes in (window.strides, window.pads))
    Window(weight.shape[2:], strides, (1, 1), pads).write(conv.node)
    absorb(conv.node, mover)
    rewire(conv.node, 0, source)
    return True


def _space_to_depth(node: ir.Node) -> tuple[ir.Value, int, Phases]:
    block = attribute(node, "blocksize")
    return operand(node), block, [(row, column) for row in range(block) for column in range(block)]


def _strided_slices(concat: ir.Node) -> tuple[ir.Value, int, Phases] | None:
    """`concat(x[..., 0::2, 0::2], x[..., 1::2, 0::2], …)` along the channels."""
    sources, phases = set(), []
    for value in concat.inputs:
        starts: dict[int, int] = {}
        while value is not None and (cut := made_by(value, "Slice")) and len(variables(cut)) == 1:
            first, ends, axes, steps = (constant(cut, index) for index in range(1, 5))
            if ends is None or (fixed_shape(value) is None and ends.min() < TO_THE_END):
                return None  # at a larger size, it would stop short of the edge
            if first is None or axes is None or steps is None or set(steps) != {2} or starts.keys() & set(axes % 4):
                return None
            starts |= dict(zip((axes % 4).tolist(), first.tolist(), strict=True))
            value = operand(cut)
        if value is None or starts.keys() != {2, 3} or not set(starts.values()) <= {0, 1}:
            return None
        sources.add(value)
        phases.append((starts[2], starts[3]))
    source = sources.pop()
    halved = tuple(2 * n for n in dims(concat.outputs[0])[2:]) == dims(source)[2:]
    if fixed_shape(source) is None and any(len(set(starts)) < 2 for starts in zip(*phases, strict=True)):
        return None  # slices that all start alike also take odd sides, where blocks of 2 don't fit
    return (source, 2, phases) if halved and not sources and attribute(concat, "axis") % 4 == 1 else None
