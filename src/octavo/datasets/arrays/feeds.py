"""Holds a sample's arrays against a model's inputs. They get no preprocessing, but perhaps a batch axis."""

from collections.abc import Sequence

import numpy as np

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError, did_you_mean
from octavo.datasets.arrays import LABELS, UNNAMED, Arrays
from octavo.runtimes.base import Feed, Port
from octavo.runtimes.feeds import describe


def as_feed(name: str, arrays: Arrays, ports: Sequence[Port]) -> Feed:
    """`name` is the sample's, for messages."""
    names = [port.name for port in ports]
    given = {key: x for key, x in arrays.items() if key != LABELS or LABELS in names}
    if list(given) == [UNNAMED]:
        if len(ports) > 1:
            raise OctavoError(
                f"{name}: a single array can't feed a model with {len(ports)} inputs: {listed(ports)}. Save them as "
                f"np.savez(FILE, {', '.join(f'{each}=...' for each in names)})."
            )
        given = {names[0]: given[UNNAMED]}
    if missing := [port for port in ports if port.name not in given]:
        found = ", ".join(f'"{key}"' for key in given) or "none"
        raise OctavoError(
            f"{name}: expected an array for the input {listed(missing)}, under that name; received {found}. "
            f"Save it as np.savez(FILE, {missing[0].name}=...)."
        )
    if strange := [key for key in given if key not in names]:
        raise OctavoError(
            f'{name}: the model has no input "{strange[0]}"{did_you_mean(strange[0], [*names, LABELS])} '
            f'Expected {listed(ports)}, and perhaps "{LABELS}". Remove or rename it.'
        )
    return {port.name: _typed(name, _shaped(name, given[port.name], port), port) for port in ports}


def listed(ports: Sequence[Port]) -> str:
    return ", ".join(f'"{port.name}" ({port.dtype}, {describe(port.shape)})' for port in ports)


def is_batch(arrays: Arrays, ports: Sequence[Port]) -> bool:
    """Whether a whole feed is several samples side by side: each input has a free first axis, equally long in all."""
    shapes = [(np.shape(arrays.get(port.name, arrays.get(UNNAMED, 0))), port.shape) for port in ports]
    lengths = {shape[0] for shape, _ in shapes if shape}
    lengths |= {len(x) for key, x in arrays.items() if key == LABELS and x.ndim}
    if len(lengths) != 1 or (length := lengths.pop()) < 2 or any(len(a) != len(b) for a, b in shapes):
        return False
    # A fixed first axis of that length may be no batch at all, as in 3×H×W. Only labels show that it is one.
    return LABELS in arrays or all(declared[:1] != (length,) for _, declared in shapes)


def _shaped(name: str, x: Array, port: Port) -> Array:
    """One sample may come without its batch axis, which is the first where the rest fit. A fixed batch gets copies."""
    if _fits(x.shape, port):
        return x
    if not port.shape and x.size == 1:
        return x.reshape(())
    for axis, size in enumerate(port.shape if x.ndim == len(port.shape) - 1 else ()):
        count = size if isinstance(size, int) and axis == 0 else 1
        if _fits((*x.shape[:axis], count, *x.shape[axis:]), port):
            return np.expand_dims(x, axis).repeat(count, axis)
    if not port.shape:  # the runtime says the same of a scalar and of an unknown rank, so the model must judge
        return x
    raise OctavoError(
        f'{name}: expected the input "{port.name}" to have the shape {describe(port.shape)}, with or without its batch '
        f"axis; received {describe(x.shape)}. In one file, the first axis counts the samples; in a folder, each "
        "file is one whole feed."
    )


def _fits(shape: tuple[int, ...], port: Port) -> bool:
    sizes = zip(shape, port.shape, strict=False)
    return len(shape) == len(port.shape) and all(found == size or not isinstance(size, int) for found, size in sizes)


def _typed(name: str, x: Array, port: Port) -> Array:
    """Another width of the same kind is converted. Integers for a float input are mostly pixels left unnormalised."""
    kinds = {"f": "f", "i": "iub", "u": "iub", "b": "b"}.get(port.dtype.kind, "US")
    if x.dtype.kind in kinds:
        typed = np.asarray(x, port.dtype, order="C")
        if port.dtype.kind not in "iu" or np.array_equal(typed, x):
            return typed
    raise OctavoError(
        f'{name}: expected the input "{port.name}" to be {port.dtype}, received {x.dtype}. Arrays are fed as they are, '
        "so prepare and convert them as the model needs."
    )
