"""Whether tinygrad's answer is ONNX Runtime's, as nearly as two correct runtimes can agree."""

from collections.abc import Sequence

import numpy as np

from octavo.core.arrays import Array
from octavo.runtimes.base import Feed, Runner
from octavo.runtimes.feeds import describe

# By the coarsest precision in the graph: the error's norm as a share of the output's.
TOLERANCE = {"float32": 0.005, "float16": 0.1, "8-bit": 0.05}
NUDGES = 4


def disagreement(reference: Runner, feed: Feed, received: Sequence[Array], precision: str) -> str | None:
    """Says how the first wrong output is wrong."""
    expected = reference.run(feed)
    for index, (port, right, given) in enumerate(zip(reference.outputs, expected, received, strict=True)):
        if right.shape != given.shape:
            return f'its output "{port.name}" is {describe(given.shape)}, and ONNX Runtime\'s {describe(right.shape)}'
        if precision != "float32" and right.dtype.kind != "f" and right.dtype.itemsize > 1:
            continue  # an index, which a near tie moves anywhere
        error, allowed = relative_error(right, given), TOLERANCE[precision]
        if error > allowed and precision == "8-bit":
            # A tie that rounds the other way changes every rounding after it. So does a nudge to the input, which
            # shows how far apart two right answers can be for this model.
            nudged = (reference.run(_nudge(feed, seed))[index] for seed in range(NUDGES))
            allowed += 2 * max(
                (relative_error(right, other) for other in nudged if other.shape == right.shape), default=0
            )
        if not error <= allowed:
            return f'its output "{port.name}" differs from ONNX Runtime\'s by {error:.1%}'
    return None


def relative_error(right: Array, given: Array) -> float:
    """The error's norm over the answer's, for the values that are finite in `right`."""
    finite = np.isfinite(right)
    a, b = right[finite].astype(np.float64), given[finite].astype(np.float64)
    return float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(a)), 1e-6)


def _nudge(feed: Feed, seed: int) -> Feed:
    """Moves a tenth of each input's values by one 8-bit step."""
    generator, nudged = np.random.default_rng(seed), dict(feed)
    for name, value in feed.items():
        chosen = generator.random(value.shape) < 0.1
        if value.dtype.kind == "f":
            nudged[name] = np.asarray(value + chosen * np.ptp(value) / 255, value.dtype)
        elif value.dtype.kind in "iu" and value.dtype.itemsize == 1:
            nudged[name] = np.asarray(value ^ chosen, value.dtype)
    return nudged
