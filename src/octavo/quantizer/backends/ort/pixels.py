"""Writes a first convolution that reads RGB pixels as they come: uint8, with their channels last.

The fast kernel wants channels in fours, and a pixel has three. But four pixels side by side are twelve bytes, so a free
Reshape makes each row a run of *blocks* with twelve channels. The convolution then gives all the outputs of one block
at once, as more channels, and another free Reshape parts them again.
"""

import math

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from octavo.graph.pixels import PIXELS
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.backends.ort.layers import level, qlinear_conv
from octavo.quantizer.network.quantized import PixelStem, Rounded
from octavo.quantizer.network.steps import Step


def pixel_conv(writer: Writer, step: Step, rounded: Rounded, stem: PixelStem) -> str:
    """The graph still starts in float, so that it can be fitted and checked. `take_pixels` later cuts it at PIXELS."""
    layer = step.layer
    assert layer and layer.window
    order = np.array([2, 1, 0] if stem.bgr else [0, 1, 2])
    in_own_order = writer.add("Transpose", writer.as_integers(layer.source), perm=TO_CHANNELS_LAST)
    pixels = writer.add("Gather", in_own_order, order, axis=3, output=PIXELS)
    kernel, fill = layer.kernel(rounded.integers)[:, order], level(np.rint(stem.params.zeros))[order]
    (down, across), (top, left, bottom, right), name = layer.window.strides, layer.window.pads, str(step.node.name)

    source, result = fixed_shape(layer.source), fixed_shape(layer.result)
    if source is None or result is None:  # rows of any length can't be parted into blocks
        padded = _to_planes(writer, _pad(writer, pixels, (top, left, bottom, right), fill))
        whole = Rounded(rounded.format, kernel, rounded.scales, rounded.bias)
        return qlinear_conv(writer, step, padded, whole, name, strides=(down, across))

    at_once = 4 // math.gcd(4, across)  # outputs from one block
    block = at_once * across  # its pixels
    right += -(left + source[3] + right) % block
    blocks = (left + source[3] + right) // block
    padded = _pad(writer, pixels, (top, left, bottom, right), fill)
    rows = _to_planes(writer, writer.add("Reshape", padded, np.array([0, 0, blocks, 3 * block])))

    kernel = _over_blocks(kernel, at_once, across)
    # The kernel's own padding gives the last blocks, where only zero weights and spare outputs read it.
    missing = max(math.ceil(result[3] / at_once) - 1 + kernel.shape[3] - blocks, 0)
    tiled = Rounded(rounded.format, kernel, np.tile(rounded.scales, at_once), np.tile(rounded.bias, at_once))
    found = qlinear_conv(writer, step, rows, tiled, name, strides=(down, 1), pads=(0, 0, 0, missing))
    width = at_once * (blocks + missing - kernel.shape[3] + 1)
    found = writer.add("Reshape", writer.add("Transpose", found, perm=TO_CHANNELS_LAST), np.array([0, 0, width, -1]))
    if width > result[3]:
        found = writer.add("Slice", found, *np.array([[0], [result[3]], [2]]))
    return _to_planes(writer, found)


def _to_planes(writer: Writer, name: str) -> str:
    """ONNX wants the channels first. The runtime's kernel wants them last, so it cancels this."""
    return writer.add("Transpose", name, perm=TO_CHANNELS_FIRST)


def _over_blocks(kernel: Array, at_once: int, stride: int) -> Array:
    """The same weights for each of a block's outputs, each time shifted by the stride."""
    outputs, _, height, width = kernel.shape
    block = at_once * stride
    taps = math.ceil(((at_once - 1) * stride + width) / block)
    shifted = np.zeros((at_once, outputs, height, taps * block, 3), kernel.dtype)
    for index in range(at_once):
        shifted[index, :, :, index * stride : index * stride + width] = kernel.transpose(0, 2, 3, 1)
    return shifted.reshape(at_once * outputs, height, taps, 3 * block).transpose(0, 3, 1, 2)


def _pad(writer: Writer, pixels: str, pads: tuple[int, int, int, int], fill: Array) -> str:
    """With the colour that normalises to zero. Pad knows only greys, so any other is joined on."""
    top, left, bottom, right = pads
    if not any(pads):
        return pixels
    if not np.ptp(fill):
        return writer.add("Pad", pixels, np.array([0, top, left, 0, 0, bottom, right, 0]), np.array(fill[0]))
    for axis, amounts in ((2, (left, right)), (1, (top, bottom))):
        along = (np.arange(4) == axis).astype(np.int64)
        flat = writer.add("Mul", writer.add("Shape", pixels), 1 - along)
        first, last = ([writer.add("Expand", fill, writer.add("Add", flat, n * along))] if n else [] for n in amounts)
        pixels = writer.add("Concat", *first, pixels, *last, axis=axis) if any(amounts) else pixels
    return pixels
