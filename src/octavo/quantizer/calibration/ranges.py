"""The range to quantize a tensor to, from its histogram."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

from octavo.graph.exact.edit import Array

Range = tuple[float, float]
Curve = Callable[[Array], Array]

PERCENTILE = 99.999
CAUTION = 10  # clipping hits the strong activations that decide answers, so `auto` weighs it this much more
HEADROOM = 0.15
FEW = 1e5  # values of a channel; with fewer, clipping outweighs rounding even where the tails are light
PLENTY = 1e6  # values; beyond it, rounding outweighs what is clipped
LOWEST_LOGITS = 0.001  # of all, which may be clipped


def choose(method: str, values: Array, counts: Array, top: int, seen_through: Curve | None = None) -> Range:
    """A range that holds zero, for integers from 0 to `top`.

    `seen_through` is the activation that alone reads the tensor. What that discards may be left out.
    """
    if method in ("auto", "mse"):
        return mse(values, counts, top, CAUTION if method == "auto" else 1, seen_through)
    if method == "entropy":
        low, high = entropy(values, counts, top)
    else:
        low, high = minmax(values) if method == "minmax" else percentile(values, counts)
    return (without_flat_start(low, high, top, seen_through) if seen_through else low), high


def without_flat_start(low: float, high: float, top: int, activation: Curve) -> float:
    """Raises the lower end while the activation's output stays within half a level, as SiLU's does far below 0."""
    x = np.linspace(low, 0, top)
    y, level = activation(x), np.ptp(activation(np.linspace(low, high, top))) / top
    return float(x[np.logical_and.accumulate(abs(y - y[0]) <= level / 2)][-1])


def headroom(value_count: float, peaks: Array, variances: Array) -> Array:
    """By what factor to widen ranges that were each seen over this many values.

    New images exceed the largest of n values with probability 1/n, so the margin that balances clipping against
    coarser steps grows with the logarithm of how few there were. It is for tails heavier than a normal one's.
    """
    normal_peaks = np.sqrt(2 * math.log(value_count) * variances)
    heaviness = (1 - normal_peaks / np.maximum(peaks, 1e-30)).clip(0, 1)
    return np.asarray(1 + HEADROOM * heaviness * max(math.log(PLENTY / value_count), 0))


def least_headroom(value_count: float) -> float:
    """The headroom for a channel that is seen seldom, as after a global pool, if its tail is exponential.

    Such a tail falls by a factor of n over the largest of n values, which sets how far it pays to follow it.
    """
    return 1 + max(math.log(FEW / value_count), 0) / math.log(max(value_count, math.e**3))


def least_logit(values: Array, counts: Array) -> float:
    """Where the range of a classifier's logits may start. The lowest never win, and rivals within one step tie.

    The highest must all stay: two rivals that are both clipped would tie too.
    """
    return min(float(values[np.searchsorted(np.cumsum(counts), LOWEST_LOGITS * counts.sum())]), 0)


def under_relu(x: Array, addend: Array) -> Array:
    """As much of x as relu(x + addend) can tell: residual branches reach far lower than their shortcut can undo."""
    return np.asarray(np.maximum(x, -np.maximum(addend, 0)))


def minmax(values: Array) -> Range:
    return min(float(values[0]), 0), max(float(values[-1]), 0)


def percentile(values: Array, counts: Array) -> Range:
    tails = np.array([100 - PERCENTILE, PERCENTILE]) / 100 * counts.sum()
    return minmax(values[np.searchsorted(np.cumsum(counts), tails).clip(max=len(values) - 1)])


def mse(values: Array, counts: Array, top: int, caution: float = 1, seen_through: Curve | None = None) -> Range:
    """The least squared error, with that of clipping multiplied by `caution`."""
    curve = seen_through or (lambda x: x)
    seen, nudge = curve(values), 1e-3 * max(abs(values).max(), 1e-30)
    slopes = (curve(values + nudge) - curve(values - nudge)) / (2 * nudge)
    rounding = (counts * slopes**2)[values != 0].sum() / (12 * top**2)  # zero itself is exact
    low, high = (end * np.geomspace(1, 0.02, 80) for end in minmax(values))

    def clipping(ends: Array, beyond: Array) -> Array:
        return np.asarray((beyond * (seen - curve(ends)[:, None]) ** 2) @ counts)

    below, above = clipping(low, values < low[:, None]), clipping(high, values > high[:, None])
    errors = rounding * (high - low[:, None]) ** 2 + caution * (below[:, None] + above)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(low[row]), float(high[column])


def entropy(values: Array, counts: Array, top: int) -> Range:
    """The least Kullback-Leibler divergence from the quantized magnitudes (Migacz, 2017)."""
    low, high = minmax(values)
    reach, bins, levels = max(-low, high), 8 * (top + 1), (top + 1) // (2 if low < 0 else 1)
    sizes, weights = abs(values[values != 0]), counts[values != 0]
    if not len(sizes):
        return low, high
    order = np.argsort(sizes)
    fine = np.diff(np.interp(np.linspace(0, reach, bins + 1), sizes[order], np.cumsum(weights[order]), left=0))

    def divergence(kept: int) -> float:
        inside = fine[:kept].reshape(levels, -1)
        coarse = (inside > 0) * inside.sum(axis=1, keepdims=True) / np.maximum((inside > 0).sum(1, keepdims=True), 1)
        clipped = np.r_[fine[: kept - 1], fine[kept - 1 :].sum()] + 1e-9
        return float(rel_entr(clipped / clipped.sum(), (coarse.ravel() + 1e-9) / clipped.sum()).sum())

    limit = reach * min(range(bins, levels, -levels), key=divergence) / bins
    return max(low, -limit), min(high, limit)
