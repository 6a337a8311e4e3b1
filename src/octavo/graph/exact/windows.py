"""Splits a large depthwise window into a sum of small ones.

XNNPACK's depthwise kernels take 25 taps at most. A larger layer falls to a grouped convolution with one channel in each
group, which is many times slower.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.graph.exact import edit
from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import Array, insert, nodes_of, operand

MOST_DEPTHWISE_TAPS = 25


def split_large_windows(graph: ir.Graph) -> bool:
    changed = False
    for node in nodes_of(graph, "Conv"):
        conv = Conv.of(node)
        if not conv or not conv.depthwise or conv.pads_vary or len(parts := _parts(conv.weight, conv.window)) < 2:
            continue
        total = None
        for weight, window in parts:  # the centre holds most of the sum, so it comes last and is rounded least
            bias = conv.bias if weight is parts[-1][0] else np.zeros_like(conv.bias)
            part = conv.copy(node, operand(node), np.ascontiguousarray(weight), bias, conv.groups)
            window.write(part.producer() or node)
            total = part if total is None else insert(node, "Add", [total, part])
        assert total
        edit.replace(node.outputs[0], total)
        changed = True
    return changed


def _parts(weight: Array, window: Window) -> list[tuple[Array, Window]]:
    """Peels off the two outer rows or columns, as one dilated window, until the centre is small enough.

    Each part is centred as the whole is, so none needs its input cropped. It gives no parts where one would.
    """
    if window.taps <= MOST_DEPTHWISE_TAPS:
        return [(weight, window)]
    side = int(window.kernel[1] > window.kernel[0])
    length, dilation = window.kernel[side], window.dilations[side]
    if min(window.pads[side::2]) < dilation or 2 * window.kernel[1 - side] > MOST_DEPTHWISE_TAPS:
        return []

    def changed(pair: tuple[int, ...], value: int) -> tuple[int, ...]:
        return (pair[0], value) if side else (value, pair[1])

    rim = replace(
        window, kernel=changed(window.kernel, 2), dilations=changed(window.dilations, dilation * (length - 1))
    )
    pads = tuple(pad - dilation * (index % 2 == side) for index, pad in enumerate(window.pads))
    centre = replace(window, kernel=changed(window.kernel, length - 2), pads=pads)
    inner = _parts(weight.take(range(1, length - 1), 2 + side), centre)
    return inner and [(weight.take([0, -1], 2 + side), rim), *inner]
