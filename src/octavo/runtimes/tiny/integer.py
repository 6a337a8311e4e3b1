"""The C source and the packed constants of an 8-bit layer, for each kind of CPU that integer.c knows."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from octavo.core.arrays import Array

BAND_BYTES = 96 << 10  # of staged input: it is read once for each block of channels, so it should stay in the cache
C_TYPES = {"uint8": "unsigned char", "int8": "signed char", "int16": "short", "int32": "int"}


@dataclass(frozen=True)
class Instructions:
    name: str  # as integer.c knows them
    macro: str  # what clang defines where the CPU has them
    lanes: int  # the sums in one register
    pixels: int  # a tile's sums fill pixels × vectors registers
    vectors: int
    activations: str  # the types that the dot product takes
    weights: str


# The fastest first.
INSTRUCTIONS = (
    Instructions("AVX512_VNNI", "__AVX512VNNI__", 16, 6, 4, "uint8", "int8"),
    Instructions("AVX_VNNI", "__AVXVNNI__", 8, 6, 2, "uint8", "int8"),
    Instructions("AVX2", "__AVX2__", 8, 5, 2, "int16", "int16"),
    Instructions("ARM_DOTPROD", "__ARM_FEATURE_DOTPROD", 4, 5, 4, "int8", "int8"),
)


@dataclass(frozen=True)
class Window:
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom, right
    depthwise: bool = False


@dataclass(frozen=True)
class Requantize:
    """Turns sums into bytes of the type of `zero`. A ReLU or a Clip is a narrower range from `low` to `high`."""

    multiplier: Array
    zero: Array
    low: int
    high: int


@dataclass(frozen=True)
class Layer:
    weights: Array  # int8 [out, in, height, width], less their zero point
    bias: Array  # in the units of the sums
    zero: Array  # the input's zero point, of the input's type
    requantize: Requantize | None  # without it, the result is the int32 sums
    table: Array | None = None  # [1 or out, 256]: the bytes that then replace those, as an activation gives them


@dataclass(frozen=True)
class Kernel:
    """`source` defines integer_conv(out, x, constants, scratch, part), whose tensors are channels-last."""

    source: str
    constants: Array
    scratch_bytes: int
    parts: int
    shape: tuple[int, ...]
    dtype: str


def build(layer: Layer, shape: tuple[int, ...], window: Window, cpu: Instructions, threads: int) -> Kernel:
    """The kernel for an input of `shape`, which is channels-last."""
    images, height, width, channels = shape
    out_channels, _, kernel_height, kernel_width = layer.weights.shape
    (stride_y, stride_x), (dilation_y, dilation_x) = window.strides, window.dilations
    top, left, bottom, right = window.pads
    span = (kernel_height - 1) * dilation_y + 1
    out_height = (top + height + bottom - span) // stride_y + 1
    out_width = (left + width + right - (kernel_width - 1) * dilation_x - 1) // stride_x + 1

    # Flipping a byte's top bit moves it between int8 and uint8, and moves its zero point with it.
    signed = cpu.activations == "int8"
    shift = 0 if signed == (layer.zero.dtype == np.int8) else -128 if signed else 128
    zero = int(layer.zero.item()) + shift

    # Fewer vectors waste fewer lanes in the last block, and more of them share each load of a pixel.
    needed = math.ceil(out_channels / cpu.lanes)
    vectors = min(range(cpu.vectors, 0, -1), key=lambda count: math.ceil(needed / count) * (count + 1))
    words = _words(layer.weights, window, cpu)
    constants = _blocks(layer, zero, words, vectors * cpu.lanes)

    item, row = np.dtype(cpu.activations).itemsize, (left + width + right) * channels
    band = min(max((BAND_BYTES // (row * item) - span) // stride_y + 1, 1), out_height)
    scratch = ((band - 1) * stride_y + span) * row + vectors * cpu.lanes  # loads run over the end, onto zero weights
    scratch += -scratch % 64
    parts = min(threads, images * out_height)
    dtype = layer.requantize.zero.dtype.name if layer.requantize else "int32"
    macros = {
        cpu.name: 1,
        "LANES": cpu.lanes,
        "PIXELS": min(cpu.pixels, band * out_width),
        "VECTORS": vectors,
        "STAGED": C_TYPES[cpu.activations],
        "RESULT": C_TYPES[dtype],
        "FLIP": abs(shift),
        "ZERO": zero,
        "IMAGES": images,
        "HEIGHT": height,
        "WIDTH": width,
        "CHANNELS": channels,
        "OUT_HEIGHT": out_height,
        "OUT_WIDTH": out_width,
        "OUT_CHANNELS": out_channels,
        "BLOCKS": len(constants),
        "KERNEL_HEIGHT": kernel_height,
        "RUNS": words.shape[2],
        "WORDS": words.shape[3],
        "STRIDE_Y": stride_y,
        "STRIDE_X": stride_x,
        "DILATION_Y": dilation_y,
        "DILATION_X": dilation_x,
        "TOP": top,
        "LEFT": left,
        "RIGHT": right,
        "DEPTHWISE": int(window.depthwise),
        "BAND": band,
        "SCRATCH": scratch,
        "PARTS": parts,
    }
    if step := layer.requantize:
        macros |= {"OUT_ZERO": int(step.zero.item()), "LOW": step.low, "HIGH": step.high}
    constants = constants.ravel()
    if layer.table is not None:
        macros["TABLES"], dtype = len(layer.table), layer.table.dtype.name
        constants = np.concatenate([constants, layer.table.ravel().view(np.int32)])
    source = c_source("integer.c", macros)
    out_shape = (images, out_height, out_width, out_channels)
    return Kernel(source, constants, parts * scratch * item, parts, out_shape, dtype)


def c_source(name: str, macros: dict[str, object]) -> str:
    """The C file of that name beside this one, with the macros that it needs."""
    defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    return defines + Path(__file__).with_name(name).read_text(encoding="utf-8")


def _words(weights: Array, window: Window, cpu: Instructions) -> Array:
    """The weights as 32-bit words, [out, height, run, word]. A run meets inputs that are neighbours in memory."""
    runs = weights.transpose(0, 2, 3, 1).astype(cpu.weights)
    if window.dilations[1] == 1 and not window.depthwise:
        runs = runs.reshape(*runs.shape[:2], 1, -1)
    filled = np.pad(runs, [(0, 0), (0, 0), (0, 0), (0, -runs.shape[3] % (4 // runs.itemsize))])
    return np.ascontiguousarray(filled).view(np.int32)


def _blocks(layer: Layer, zero: int, words: Array, channels: int) -> Array:
    """One Block of integer.c for every `channels` output channels."""
    count = len(words)
    # The kernel multiplies the inputs as they are, so the bias takes their zero point's share out of the sums.
    bias = layer.bias - zero * layer.weights.sum(axis=(1, 2, 3), dtype=np.int64)
    multiplier = np.full(count, layer.requantize.multiplier if layer.requantize else 1, np.float32)
    rows = np.column_stack([bias.astype(np.int32), multiplier.view(np.int32), words.reshape(count, -1)])
    filled = np.pad(rows, [(0, -count % channels), (0, 0)])
    return np.ascontiguousarray(filled.reshape(-1, channels, rows.shape[1]).transpose(0, 2, 1))
