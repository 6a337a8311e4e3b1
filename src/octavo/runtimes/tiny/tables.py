"""Turns the activation behind an integer layer into a table, since its 8-bit input has only 256 values."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from octavo.core.arrays import Array

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def _quantize(x: Array, scale: Array, zero: Any = None, axis: int = 1) -> Array:
    zero = np.uint8(0) if zero is None else zero
    limits = np.iinfo(zero.dtype)
    return np.asarray((np.rint(x / scale) + zero).clip(limits.min, limits.max), zero.dtype)


# Each takes the operator's inputs, and its attributes by name.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": lambda x, scale, zero=0, axis=1: (x.astype(np.float32) - zero) * scale,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Sum": lambda first, *others: sum(others, first),
    "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


@dataclass(frozen=True)
class Table:
    """A tensor whose every element follows from one byte of a convolution's result, and from that byte's channel."""

    values: Array  # [byte, channel], with one column if all channels are alike
    row: int | None = None  # the length of its last axis while the channels come last
    shape: tuple[int, ...] | None = None  # what it was last reshaped to, while they did


def tabulate(
    source: str,
    dtype: np.dtype[Any],
    channels: int,
    later: Iterable[NodeProto],
    constants: dict[str, Array],
    reads: Counter[str],
) -> tuple[list[NodeProto], Table] | None:
    """The longest run of `later` nodes that turns `source` into other bytes, if no other node reads on the way."""
    known = {source: Table(np.arange(256, dtype=np.uint8).view(dtype)[:, None])}
    nodes, unread, longest = list[NodeProto](), reads[source], None
    for node in later:
        if not (count := sum(name in known for name in node.input)):
            continue
        if (table := _apply(node, known, constants, channels)) is None:
            break
        nodes.append(node)
        known[node.output[0]], unread = table, unread - count
        if not unread and table.row is None and table.values.dtype in (np.uint8, np.int8):
            longest = list(nodes), table
        unread += reads[node.output[0]]
    return longest


def _apply(node: NodeProto, known: dict[str, Table], constants: dict[str, Array], channels: int) -> Table | None:
    tables = [known[name] for name in node.input if name in known]
    if node.domain or any(name not in known and name not in constants for name in node.input):
        return None
    first, attributes = tables[0], {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    if node.op_type == "Transpose":
        if first.row is None and attributes.get("perm") == TO_CHANNELS_LAST:
            return Table(first.values, channels, first.shape)
        restores = first.row == channels and attributes.get("perm") == TO_CHANNELS_FIRST
        return Table(first.values, None, first.shape) if restores else None
    if node.op_type == "Reshape":
        shape = tuple(constants[node.input[1]].tolist())
        whole_pixels = first.row and shape and all(shape) and shape[-1] > 0 and shape[-1] % channels == 0
        return Table(first.values, shape[-1], shape) if whole_pixels else None
    if node.op_type not in ELEMENTWISE or any((each.row, each.shape) != (first.row, first.shape) for each in tables):
        return None
    operands = [known[n].values if n in known else _by_channel(constants[n], first.row, channels) for n in node.input]
    converts = node.op_type.endswith("uantizeLinear")
    if any(x is None for x in operands) or (converts and any(np.size(x) > 1 for x in operands[1:])):
        return None
    if attributes.keys() - {"axis", "alpha", "beta", "min", "max"}:
        return None
    with np.errstate(all="ignore"):
        values = ELEMENTWISE[node.op_type](*operands, **attributes)
    return Table(values, first.row, first.shape) if values.dtype in (np.float32, np.uint8, np.int8) else None


def _by_channel(constant: Array, row: int | None, channels: int) -> Any:
    """A constant operand as one number, or one for each channel. None if it differs from pixel to pixel."""
    if constant.size == 1 and constant.ndim <= 4:
        return constant.reshape(())
    if row is None:
        return constant.ravel() if constant.shape in ((channels, 1, 1), (1, channels, 1, 1)) else None
    pixels = constant.reshape(-1, channels) if constant.shape == (row,) else None
    return pixels[0] if pixels is not None and (pixels == pixels[0]).all() else None
