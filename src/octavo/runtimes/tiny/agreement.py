"""Whether tinygrad's answer is ONNX Runtime's, as nearly as two correct runtimes can agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.runtimes.base import Port
from octavo.runtimes.feeds import describe

# The error's norm as a share of the output's. In an 8-bit graph, a value that rounds the other way changes the
# roundings after it, so right answers can differ by as much as quantizing itself changed them.
TOLERANCE = {"float32": 0.005, "float16": 0.1, "8-bit": 0.5}


def disagreement(
    ports: Sequence[Port], expected: Sequence[NDArray[Any]], received: Sequence[NDArray[Any]], precision: str
) -> str | None:
    """Says how the first wrong output is wrong. `precision` is the coarsest in the graph."""
    for port, right, given in zip(ports, expected, received, strict=True):
        if right.shape != given.shape:
            return f'its output "{port.name}" is {describe(given.shape)}, and ONNX Runtime\'s {describe(right.shape)}'
        if precision != "float32" and right.dtype.kind != "f" and right.dtype.itemsize > 1:
            continue  # an index, which a near tie moves anywhere
        if not (error := relative_error(right, given)) <= TOLERANCE[precision]:
            return f'its output "{port.name}" differs from ONNX Runtime\'s by {error:.1%}'
    return None


def relative_error(right: NDArray[Any], given: NDArray[Any]) -> float:
    """Over the values that are finite in `right`."""
    finite = np.isfinite(right)
    a, b = right[finite].astype(np.float64), given[finite].astype(np.float64)
    return float(np.linalg.norm(a - b) / max(np.linalg.norm(a), 1e-6))
