"""From float weights to int8, so that the layer's outputs change least. Matrices are (groups, outputs, inputs)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_solve

from octavo.graph.exact.edit import Array

LARGEST = 127
PAIR_LIMIT = 128  # 255 × 128 is the largest multiple that fits the 16 bits in which x86 without VNNI adds a pair
LARGEST_BIAS = 2**24  # well inside int32, and exact in float32
BLOCK = 128
MOST_INPUTS = 6144  # the Hessian of a wider layer would take gigabytes and minutes

# The pull towards the float weights, as a share of the inputs' mean variance: a base, and more for few samples.
RIDGE = 0.0005
RIDGE_BY_SCARCITY = 0.5


@dataclass
class Moments:
    """Sums over samples of a layer's inputs, and of the residuals: the wanted outputs less weights × inputs."""

    count: int
    inputs: Array
    residuals: Array
    squares: Array
    products: Array

    @classmethod
    def of(cls, x: Array, residuals: Array) -> Self:
        """From (groups, samples, inputs) and (groups, samples, outputs). Past MOST_INPUTS, only the means are kept."""
        across = x.swapaxes(1, 2)
        squares, products = (across @ x, across @ residuals) if x.shape[2] <= MOST_INPUTS else (np.zeros(0),) * 2
        return cls(x.shape[1], x.sum(1, np.float64), residuals.sum(1, np.float64), squares, products)

    def add(self, other: "Moments") -> "Moments":
        self.count += other.count
        self.inputs += other.inputs
        self.residuals += other.residuals
        self.squares += other.squares
        self.products += other.products
        return self


@dataclass(frozen=True)
class Objective:
    """The error of weights `w` is |(w - best)[:, order] @ factor|², where `factor` is lower triangular."""

    best: Array
    factor: Array
    order: Array


def round_layer(
    weights: Array, moments: Moments, input_scale: float, *, paired: bool, per_channel: bool
) -> tuple[Array, Array, Array]:
    """The integers, their steps, and the float bias."""
    objective = refit(weights, moments) if moments.squares.size else None
    best = objective.best if objective else weights
    # Weights near zero would get a step so fine that the bias, counted in it, overflows.
    floor = np.maximum(abs(corrected_bias(best - weights, moments))[..., None] / (input_scale * LARGEST_BIAS), 1e-12)
    steps = np.maximum(
        weight_steps(best, paired=paired, per_channel=per_channel), floor if per_channel else floor.max()
    )
    steps = steps.astype(np.float32)
    if objective:
        integers = round_with_feedback(objective, steps, paired=paired)
    else:
        integers = round_to_nearest(best, steps, paired=paired)
    return integers, steps, corrected_bias(integers * steps - weights, moments)


def refit(weights: Array, moments: Moments) -> Objective:
    """Ridge regression of the float network's outputs on the quantized network's inputs. Uses up `moments.squares`."""
    size = weights.shape[2]
    mean = moments.inputs / moments.count
    hessian = moments.squares
    hessian -= moments.inputs[:, :, None].astype(np.float32) * mean[:, None].astype(np.float32)
    variances = np.einsum("gii->gi", hessian).clip(0)
    order = np.argsort(variances.sum(axis=0), kind="stable")
    energy = moments.count * (mean**2).mean(axis=1, keepdims=True)  # bounds the rounding of the sums above
    typical = (variances + variances.mean(axis=1, keepdims=True)) / 2
    damping = (RIDGE + RIDGE_BY_SCARCITY * size / moments.count) * typical + 1e-4 * energy + 1e-20
    hessian[:, np.arange(size), np.arange(size)] = variances + damping
    factor = np.linalg.cholesky(hessian.take(order, 1).take(order, 2))
    covariance = moments.products - mean[:, :, None] * moments.residuals[:, None]
    change = cho_solve((factor, True), covariance[:, order].astype(np.float32), check_finite=False)
    return Objective(weights + change.swapaxes(1, 2)[:, :, np.argsort(order)], factor, order)


def corrected_bias(change: Array, moments: Moments) -> Array:
    """The bias that restores each output's mean after the weights moved by `change` (Nagel et al., 2019)."""
    return np.asarray((moments.residuals - np.einsum("goi,gi->go", change, moments.inputs)) / moments.count)


def weight_steps(weights: Array, *, paired: bool, per_channel: bool) -> Array:
    """The size of one integer step for each output: (groups, outputs, 1)."""
    steps = abs(weights).max(axis=2, keepdims=True) / LARGEST
    if paired:
        steps = np.maximum(steps, abs(_pair_sums(weights)).max(axis=2, keepdims=True) / PAIR_LIMIT)
    return np.asarray(steps if per_channel else np.full_like(steps, steps.max()))


def saturates(weights: Array) -> bool:
    """Whether some uint8 input makes a pair of these int8 weights overflow 16 bits."""
    wide = weights.astype(np.int16)
    return bool(max(_pair_sums(wide.clip(min=0)).max(), -_pair_sums(wide.clip(max=0)).min()) > PAIR_LIMIT)


def _pair_sums(weights: Array) -> Array:
    return np.add.reduceat(weights, np.arange(0, weights.shape[-1], 2), axis=-1)


def round_to_nearest(weights: Array, steps: Array, *, paired: bool) -> Array:
    rounded = np.rint(weights / steps).clip(-LARGEST, LARGEST)
    if paired:
        second = rounded[..., 1::2]
        first = rounded[..., ::2][..., : second.shape[-1]]
        second[:] = second.clip(-PAIR_LIMIT - first, PAIR_LIMIT - first)
    return np.asarray(rounded, np.int8)


def round_with_feedback(objective: Objective, steps: Array, *, paired: bool) -> Array:
    """Rounds one input at a time, and lets those still to come make up for it (GPTQ: Frantar et al., 2022).

    The inputs that vary most go first. With `paired`, neighbours of one sign never add up beyond PAIR_LIMIT.
    """
    order, size = objective.order, len(objective.order)
    place = np.argsort(order)
    wanted = np.ascontiguousarray((objective.best / steps)[:, :, order].swapaxes(1, 2), np.float32)
    feedback = objective.factor / np.einsum("gii->gi", objective.factor)[:, None]
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for end in range(size, 0, -BLOCK):
        start = max(end - BLOCK, 0)
        targets = wanted[:, start:end] + feedback[:, end:, start:end].swapaxes(1, 2) @ errors[:, end:]
        within = np.ascontiguousarray(feedback[:, start:end, start:end].swapaxes(1, 2))
        for k in range(end - 1, start - 1, -1):
            row = k - start
            target = targets[:, row] + (within[:, row : row + 1, row + 1 :] @ errors[:, k + 1 : end])[:, 0]
            nearest = np.rint(target).clip(-LARGEST, LARGEST)
            if paired and (partner := order[k] ^ 1) < size:
                other = rounded[:, place[partner]]
                nearest = nearest.clip(-PAIR_LIMIT - other, PAIR_LIMIT - other)
            rounded[:, k], errors[:, k] = nearest, wanted[:, k] - nearest
    return np.asarray(rounded[:, place].swapaxes(1, 2), np.int8)
