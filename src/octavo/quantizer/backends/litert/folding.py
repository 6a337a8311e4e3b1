"""Other spellings of an integer convolution, which give the same sums and are faster on XNNPACK.

Its kernels pad each tap's channels to a multiple of 8 and pay for each tap, and its copies pay for each pixel.
"""

import math
from dataclasses import dataclass

import numpy as np

from octavo.graph.exact.convolution import Window
from octavo.graph.exact.edit import Array
from octavo.quantizer.backends.litert.graph import Graph, Tensor

STEP = 8  # the channels that a kernel reads at once
WIDEST_STACKED = 64  # channels of a part. Wider ones are copied as fast by the pixel.


@dataclass(frozen=True)
class Convolution:
    source: Tensor  # NHWC
    kernel: Array  # outputs × height × width × channels
    window: Window


def respelled(graph: Graph, conv: Convolution) -> Convolution:
    return _over_blocks(graph, conv) or _over_stack(graph, conv) or conv


def _over_blocks(graph: Graph, conv: Convolution) -> Convolution | None:
    """For few channels, as a first layer has: a free Reshape makes one pixel of the *block* that a stride skips."""
    (batch, rows, columns, channels), window = conv.source.shape, conv.window
    (outputs, height, width, _), block, (top, left, bottom, right) = conv.kernel.shape, window.strides[1], window.pads
    if 1 in (block, width) or block * channels > STEP or columns % block or window.dilations[1] > 1:
        return None
    before = -left % block  # the window starts so many pixels into its first block
    taps = math.ceil((before + width) / block)
    kernel = np.pad(conv.kernel, [(0, 0), (0, 0), (before, taps * block - before - width), (0, 0)])
    pads = top, (left + before) // block, bottom, math.ceil(right / block)
    return Convolution(
        graph.resized(conv.source, (batch, rows, columns // block, block * channels)),
        kernel.reshape(outputs, height, taps, -1),
        Window((height, taps), (window.strides[0], 1), window.dilations, pads),
    )


def _over_stack(graph: Graph, conv: Convolution) -> Convolution | None:
    """For a 1×1 layer behind a Concat: the parts are copied whole, one below another, and each is a tap."""
    maker, (batch, rows, columns, _), window = conv.source.maker, conv.source.shape, conv.window
    is_plain = window.kernel == window.strides == (1, 1) and not any(window.pads)
    if not (is_plain and maker and maker.code == "CONCATENATION" and maker.options["axis"] == 3):
        return None
    (width, *others), count = {part.shape[3] for part in maker.inputs if part}, len(maker.inputs)
    if others or width % STEP or width > WIDEST_STACKED:
        return None
    stack = graph.once("CONCATENATION", *maker.inputs, shape=(batch, count * rows, columns, width), axis=1)
    return Convolution(stack, conv.kernel.reshape(-1, count, 1, width), Window((count, 1), (1, 1), (rows, 1), (0,) * 4))
