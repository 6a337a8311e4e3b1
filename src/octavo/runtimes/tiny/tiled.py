"""A convolution kernel in tinygrad's own UOps, tiled so that clang keeps its sums in vector registers.

tinygrad's default schedule is made for GPUs. On a CPU it is several times slower than this one, and slower to compile.
Activations are channels-last here, and each step of the inner loop adds to PIXELS × LANES sums.
"""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad.dtype import AddrSpace, dtypes
from tinygrad.helpers import NUM_CPU_THREADS
from tinygrad.tensor import Tensor
from tinygrad.uop.ops import AxisType, KernelInfo, UOp

from octavo.core.arrays import Array
from octavo.runtimes.tiny.integer import Window

LANES = 16
PIXELS = 4
PLANES = 4


def pack(weights: Array) -> NDArray[np.float32]:
    """[out, in, height, width] as [block, height, width, in, lane], with zeros to fill the last block."""
    filled = np.pad(weights.astype(np.float32), [(0, -len(weights) % LANES), (0, 0), (0, 0), (0, 0)])
    return np.ascontiguousarray(filled.reshape(-1, LANES, *weights.shape[1:]).transpose(0, 3, 4, 2, 1))


def convolve(x: Tensor, packed: Tensor, channels: int, window: Window) -> Tensor:
    """Takes NCHW and returns float32 NCHW with `channels` channels, as a view of a channels-last buffer."""
    top, left, bottom, right = window.pads
    blocks, *kernel = (int(size) for size in packed.shape[:3])
    spare = blocks * LANES - channels if window.depthwise else 0
    padded = x.float().pad((None, (0, spare), (top, bottom), (left, right)))
    # Interleaving an image's few channels takes longer than convolving them, so they stay in planes.
    planar = int(x.shape[1]) <= PLANES and not window.depthwise and kernel != [1, 1]
    source = (padded if planar else padded.permute(0, 2, 3, 1)).contiguous()
    sides = zip(padded.shape[2:], kernel, window.strides, window.dilations, strict=True)
    shape = [source.shape[0], *((side - (k - 1) * dilation - 1) // stride + 1 for side, k, stride, dilation in sides)]
    rows = shape
    if kernel == [1, 1] and window.strides == (1, 1):
        rows = [1, 1, math.prod(shape)]  # one long row has fewer short tiles
        source = source.reshape(*rows, -1)
    sums = Tensor.empty(*rows, blocks * LANES, dtype=dtypes.float32)
    sums = sums.custom_kernel(source, packed, fxn=partial(_kernel, window=window, planar=planar))[0]
    return sums.reshape(*shape, -1)[..., :channels].permute(0, 3, 1, 2)


def stored(x: Tensor) -> Tensor:
    """The same tensor, computed now into a buffer: a channels-last one if it is NCHW."""
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if x.ndim == 4 else x.contiguous()


def max_pool(x: Tensor, kernel: Any, strides: Any, pads_before: Any, size: Any) -> Tensor:
    """Along one axis and then the other, as maxima of shifted copies, which vectorize where a reduction doesn't."""
    spans = [(count - 1) * stride + 1 for count, stride in zip(size, strides, strict=True)]
    sides = zip(x.shape[2:], kernel, spans, pads_before, strict=True)
    pads = [(before, max(span + k - 1 - before - side, 0)) for side, k, span, before in sides]
    x = stored(x.pad((None, None, *pads), value=x.dtype.min))
    x = stored(reduce(Tensor.maximum, (x[:, :, i : i + spans[0] : strides[0]] for i in range(kernel[0]))))
    return stored(reduce(Tensor.maximum, (x[..., j : j + spans[1] : strides[1]] for j in range(kernel[1]))))


def _kernel(out: Any, x: Any, weights: Any, window: Window, planar: bool) -> Any:
    images, height, width, _ = out.shape
    blocks, kernel_height, kernel_width, depth, _ = weights.shape
    pixels, numbers = min(PIXELS, width), iter(range(100))

    def loop(size: int, kind: AxisType = AxisType.LOOP) -> Any:
        return UOp.range(size, next(numbers), kind) if size > 1 else UOp.const(0)

    def loops(*indices: Any) -> list[Any]:
        return [index for index in indices if index.ranges]

    # Threads share the largest of the outer loops.
    sizes = (images, blocks, height, -(-width // pixels))
    shared = sizes.index(max(sizes)) if NUM_CPU_THREADS.value > 1 else None
    image, block, row, tile = (
        loop(size, AxisType.THREAD if axis == shared else AxisType.LOOP) for axis, size in enumerate(sizes)
    )
    outer = loops(image, block, row, tile)
    start = (tile * pixels).minimum(width - pixels)  # the last tile overlaps its neighbour rather than the edge
    sums = UOp.placeholder((pixels, LANES), dtypes.float32, slot=0, addrspace=AddrSpace.REG)

    pixel, lane = loop(pixels), loop(LANES)
    sums = sums.after(sums.after(*outer)[pixel, lane].store(0.0).end(*loops(pixel, lane)))

    i, j, k = (loop(size, AxisType.REDUCE) for size in (kernel_height, kernel_width, depth))
    pixel, lane = loop(pixels), loop(LANES)
    down = row * window.strides[0] + i * window.dilations[0]
    across = (start + pixel) * window.strides[1] + j * window.dilations[1]
    channel = block * LANES + lane if window.depthwise else k
    value = x[image, channel, down, across] if planar else x[image, down, across, channel]
    product = value * weights[block, i, j, k, lane]
    add = sums[pixel, lane].store(sums.after(*loops(i, j, k))[pixel, lane] + product)
    sums = sums.after(add.end(*loops(i, j, k, pixel, lane)))

    pixel, lane = loop(pixels), loop(LANES)
    store = out[image, row, start + pixel, block * LANES + lane].store(sums[pixel, lane])
    return store.end(*outer, *loops(pixel, lane)).sink(arg=KernelInfo(name="tiled_conv", opts_to_apply=()))
