"""Random inputs for a model that comes with no data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from octavo.core import limits
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError, did_you_mean
from octavo.runtimes.base import Feed, Port, is_channels_last

Shapes = Mapping[str, Sequence[int]]

ARRAYS_REMEDY = "Give its data as arrays: an .npz file with one for each input, or a folder of .npy or .npz files."


def describe(shape: Sequence[int | str | None]) -> str:
    return "×".join("?" if size is None else str(size) for size in shape) or "a scalar"


def fix_shapes(
    inputs: Sequence[Port], batch: int | None = None, shapes: Shapes | None = None
) -> dict[str, tuple[int, ...]]:
    """Each input's shape. A free size is the one given, here or under the same name in another input, or else 1."""
    shapes, ports = shapes or {}, {port.name: port for port in inputs}
    named: dict[int | str | None, int] = {}
    for name, shape in shapes.items():
        if name not in ports:
            raise OctavoError(f'--shape: no input "{name}"{did_you_mean(name, ports)} Inputs: {", ".join(ports)}.')
        own = ports[name].shape
        if own and (
            len(own) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(own, shape, strict=True))
        ):
            raise OctavoError(
                f'--shape: "{name}" takes {describe(own)}, received {describe(shape)}. Only free sizes can be chosen.'
            )
        named |= {size: given for size, given in zip(own, shape, strict=False) if isinstance(size, str)}

    def fix(axis: int, size: int | str | None) -> int:
        return size if isinstance(size, int) else named.get(size, (batch or 1) if axis == 0 else 1)

    fixed = {
        name: tuple(shapes[name]) if name in shapes else tuple(fix(*item) for item in enumerate(port.shape))
        for name, port in ports.items()
    }
    if batch is not None and fixed and not any(shape[:1] == (batch,) for shape in fixed.values()):
        name, shape = next(iter(fixed.items()))
        raise OctavoError(
            f'--batch {batch}: the input "{name}" is fixed at {describe(shape)}. '
            "Leave --batch out, or export the model with a free batch size."
        )
    return fixed


def image_shapes(inputs: Sequence[Port], batch: int, size: tuple[int, int] | None) -> Shapes:
    """The shape of a model's one image input, with `batch` and `size` wherever it leaves them free."""
    if size is None or len(inputs) != 1 or len(own := inputs[0].shape) != 4:
        return {}
    wanted = (batch, *size, 3) if is_channels_last(own) else (batch, 3, *size)
    return {inputs[0].name: [a if isinstance(a, int) else b for a, b in zip(own, wanted, strict=True)]}


def random_feed(inputs: Sequence[Port], batch: int | None = None, shapes: Shapes | None = None, seed: int = 0) -> Feed:
    """Seeded random values of each input's type."""
    generator, fixed = np.random.default_rng(seed), fix_shapes(inputs, batch, shapes)
    for name, shape in fixed.items():
        check_size(name, shape)
    return {port.name: _random(generator, port.dtype, fixed[port.name]) for port in inputs}


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuses an input that would take gigabytes. An image's colours count as one pixel."""
    colours = 3 if len(shape) > 2 and 3 in (shape[-3], shape[-1]) else 1
    if math.prod(shape) > colours * limits.MAX_PIXELS:
        raise OctavoError(
            f'the input "{name}" of {describe(shape)} is over the limit of {limits.MAX_PIXELS:,} pixels. '
            "Choose a smaller size or batch."
        )


def scrambled(feed: Feed, seed: int) -> Feed:
    """New random values, but for wide integers, which may be indices or sizes and stay as they are."""
    generator = np.random.default_rng(seed)
    return {
        name: _random(generator, value.dtype, value.shape) if value.dtype.kind == "f" or value.itemsize == 1 else value
        for name, value in feed.items()
    }


def _random(generator: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return np.asarray(generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    if dtype.kind in "iub":
        # Wider integers are tokens, masks or indices, and 0 and 1 are valid as any of them.
        return np.asarray(generator.integers(0, 2, shape)).astype(dtype)
    values = np.asarray(generator.random(shape))
    return values.astype(str).astype(object) if dtype.kind == "O" else values.astype(dtype)
