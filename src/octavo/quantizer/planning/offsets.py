"""A zero point for each channel of the tensors around residual sums.

Their channels often lie far to one side of zero, some above it and some below, so that one zero point leaves half of
the levels unused. The kernel of a sum knows only one. But the layers that write the addends can each add an *offset* to
a channel with their bias. The sum then carries both offsets, and the layers that read it take them off again.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array
from octavo.quantizer.network.steps import Step


def centring_offsets(
    sums: Sequence[Step], movable: Collection[ir.Value], range_of: Callable[[ir.Value], tuple[Array, Array]]
) -> dict[ir.Value, Array]:
    """The offsets that bring the middles of all these ranges nearest to zero, by least squares for each channel.

    The `sums` are those of one chain, in running order. Their outputs are `movable`, and so are some addends.
    """
    outputs = [step.output for step in sums]
    free = list(dict.fromkeys(v for step in sums for v in step.operands if v in movable and v not in outputs))
    carried = dict(zip(free, np.eye(len(free)), strict=True))  # how often each tensor holds each free offset
    for step in sums:
        carried[step.output] = sum((carried[v] for v in step.operands if v in carried), np.zeros(len(free)))
    low, high = np.array([range_of(value) for value in carried]).swapaxes(0, 1)  # each is (tensors, channels)
    widths = np.maximum((high - low).mean(axis=1, keepdims=True), 1e-30)  # a narrow tensor minds a shift more
    counts = np.array(list(carried.values()))
    chosen = np.linalg.lstsq(counts / widths, -(low + high) / 2 / widths)[0]
    return dict(zip(carried, counts @ chosen, strict=True))
