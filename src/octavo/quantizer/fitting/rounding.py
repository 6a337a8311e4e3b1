"""From float weights to integers, so that the layer's outputs change least. Matrices are (groups, outputs, inputs).

The *pair constraint* is for x86 without VNNI, which multiplies two neighbouring uint8 inputs by their int8 weights and
adds the products in 16 bits, where they saturate. If neighbouring weights of one sign never add up beyond 128, no input
can make that happen. It costs less than the usual remedy of 7-bit weights, since few neighbours are both large.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky

from octavo.graph.exact.edit import Array
from octavo.targets.formats import PAIR_LIMIT, Format

LARGEST_BIAS = 2**24  # well inside int32, and exact in float32
BLOCK = 128
FEW_INPUTS = 64  # with more, the errors of a row average out under any scale
COARSER = np.linspace(1, 1.12, 24)
MOST_INPUTS = 6144  # the Hessian of a wider layer would take gigabytes and minutes

# The pull towards the float weights, as a share of the inputs' mean variance: a base, and more for few samples.
RIDGE = 0.0005
RIDGE_BY_SCARCITY = 0.5
CLIPPING = np.geomspace(1, 0.3, 14, dtype=np.float32)  # the shares of their range that narrow weights may cover


@dataclass
class Moments:
    """Sums over examples of a layer's inputs, and of the residuals: the wanted outputs less weights × inputs."""

    count: int
    inputs: Array
    residuals: Array
    squares: Array
    products: Array

    @classmethod
    def of(cls, x: Array, residuals: Array) -> Self:
        """From (groups, examples, inputs) and (groups, examples, outputs). Past MOST_INPUTS, only means are kept."""
        products = x.swapaxes(1, 2) @ residuals if x.shape[2] <= MOST_INPUTS else np.zeros(0)
        return replace(cls.of_inputs(x, np.zeros(())), residuals=residuals.sum(1, float), products=products)

    @classmethod
    def of_inputs(cls, x: Array, mean_residuals: Array) -> Self:
        """Without the `products`, so that the weights are rounded but not refitted."""
        squares = x.swapaxes(1, 2) @ x if x.shape[2] <= MOST_INPUTS else np.zeros(0)
        return cls(x.shape[1], x.sum(1).astype(float), x.shape[1] * mean_residuals, squares, np.zeros(0))

    def add(self, other: "Moments") -> "Moments":
        self.count += other.count
        self.inputs += other.inputs
        self.residuals += other.residuals
        self.squares += other.squares
        self.products += other.products
        return self


@dataclass(frozen=True)
class Multiplier:
    """What a kernel multiplies its sums by: the weights' scale times `ratio`, the input's scale over the output's.

    Some hardware keeps only so many `bits` of it. A scale that needs no more is the same there as in the file.
    """

    ratio: float = 1
    bits: int | None = None

    def exact(self, scales: Array) -> Array:
        """The finest such scales that are no finer than these."""
        if self.bits:
            mantissas, exponents = np.frexp(scales.astype(float) * self.ratio)
            scales = np.ldexp(np.ceil(np.ldexp(mantissas, self.bits)), exponents - self.bits) / self.ratio
        return scales.astype(np.float32)


@dataclass(frozen=True)
class RoundingProblem:
    """The error of weights `w` is |(w - best)[:, order] @ factor|², where `factor` is lower triangular."""

    best: Array
    factor: Array
    order: Array

    @property
    def importance(self) -> Array:
        """What an error in each input's weight costs once feedback has made up for it: (groups, 1, inputs)."""
        return np.asarray(np.einsum("gii->gi", self.factor)[:, None, np.argsort(self.order)] ** 2)


def round_layer(
    weights: Array,
    moments: Moments,
    input_scale: float,
    format: Format,
    *,
    pair_constraint: bool,
    per_channel: bool,
    largest: int | None = None,
    tries_scales: bool = False,
    multiplier: Multiplier = Multiplier(),
) -> tuple[Array, Array, Array]:
    """The integers, their scales, and the float bias. `largest` bounds the integers more tightly than the format."""
    largest = largest or format.largest
    problem = rounding_problem(weights, moments) if moments.squares.size else None
    best = problem.best if problem else weights
    # Weights near zero would get a scale so fine that the bias, counted in it, overflows.
    floor = np.maximum(abs(corrected_bias(best - weights, moments))[..., None] / (input_scale * LARGEST_BIAS), 1e-12)
    if format.narrow:  # with so few levels, clipping pays, and so does the one level that has no opposite
        bounds = (-format.middle, largest)
        scales = clipping_scales(best, problem.importance if problem else np.ones(1), bounds, per_channel=per_channel)
    else:
        bounds = (-largest, largest)
        scales = weight_scales(best, format.largest, pair_constraint=pair_constraint, per_channel=per_channel)
        scales = scales * (format.largest / largest)
    scales = multiplier.exact(np.maximum(scales, floor if per_channel else floor.max()))
    if problem and tries_scales and per_channel and not format.narrow and weights.shape[2] <= FEW_INPUTS:
        scales = luckiest_scales(problem, multiplier.exact(scales * COARSER), bounds, pair_constraint=pair_constraint)
    if problem:
        integers = round_with_feedback(problem, scales, bounds, pair_constraint=pair_constraint)
    else:
        integers = round_to_nearest(best, scales, bounds, pair_constraint=pair_constraint)
    return integers, scales, corrected_bias(integers * scales - weights, moments)


def rounding_problem(weights: Array, moments: Moments) -> RoundingProblem:
    """The weights to round towards. Overwrites `moments.squares`.

    With `moments.products`, they are a ridge regression of the float network's outputs on the quantized one's inputs.
    The error of any other weights is then a quadratic form in their distance from the best, whose matrix is the
    inputs' covariance (the Hessian). Its Cholesky factor solves the regression here, and steers the rounding later.
    """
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
    factor = _cholesky(hessian.take(order, 1).take(order, 2))
    if not moments.products.size:
        return RoundingProblem(weights, factor, order)
    covariance = moments.products - mean[:, :, None] * moments.residuals[:, None]
    change = cho_solve((factor, True), covariance[:, order].astype(np.float32), check_finite=False)
    return RoundingProblem(weights + change.swapaxes(1, 2)[:, :, np.argsort(order)], factor, order)


def _cholesky(matrices: Array) -> Array:
    """The lower factors, computed in float64. NumPy's copies of a large matrix take as long as factoring it."""
    if len(matrices) > 1:
        return np.linalg.cholesky(matrices)
    upper = cholesky(matrices[0].astype(np.float64).T, overwrite_a=True, check_finite=False)
    return np.asarray(upper.T[None], matrices.dtype)


def luckiest_scales(
    problem: RoundingProblem, candidates: Array, bounds: tuple[int, int], *, pair_constraint: bool
) -> Array:
    """For each output, the one of its `candidates` for a scale under which its weights happen to round best.

    With few weights, as in a depthwise layer, the error differs severalfold from one scale to the next.
    """
    groups, rows, _ = problem.best.shape
    tried = candidates.reshape(groups, -1, 1)
    repeated = replace(problem, best=problem.best.repeat(candidates.shape[2], axis=1))
    change = round_with_feedback(repeated, tried, bounds, pair_constraint=pair_constraint) * tried - repeated.best
    errors = np.square(change[:, :, problem.order] @ problem.factor).sum(axis=2).reshape(groups, rows, -1)
    return np.take_along_axis(tried.reshape(errors.shape), errors.argmin(axis=2)[..., None], axis=2)


def corrected_bias(change: Array, moments: Moments) -> Array:
    """The bias that restores each output's mean after the weights moved by `change` (Nagel et al., 2019)."""
    return np.asarray((moments.residuals - np.einsum("goi,gi->go", change, moments.inputs)) / moments.count)


def weight_scales(weights: Array, largest: int, *, pair_constraint: bool, per_channel: bool) -> Array:
    """The scale of each output's weights: (groups, outputs, 1)."""
    scales = abs(weights).max(axis=2, keepdims=True) / largest
    if pair_constraint:
        scales = np.maximum(scales, abs(_pair_sums(weights)).max(axis=2, keepdims=True) / PAIR_LIMIT)
    return np.asarray(scales if per_channel else np.full_like(scales, scales.max()))


def clipping_scales(weights: Array, importance: Array, bounds: tuple[int, int], *, per_channel: bool) -> Array:
    """The scales under which rounding and clipping together cause the least error: (groups, outputs, 1)."""
    covering = np.maximum(weights.min(2, keepdims=True) / bounds[0], weights.max(2, keepdims=True) / bounds[1])
    covering = np.maximum(covering if per_channel else np.full_like(covering, covering.max()), 1e-20)
    levels, errors = (weights / covering).astype(np.float32), []
    for share in CLIPPING:
        missed = levels - share * np.rint(levels / share).clip(*bounds)
        error = (missed * missed * importance).sum(axis=2, keepdims=True)
        errors.append(error if per_channel else np.full_like(error, error.sum()))
    return np.asarray(covering * CLIPPING[np.argmin(errors, axis=0)])


def _pair_sums(weights: Array) -> Array:
    return np.add.reduceat(weights, np.arange(0, weights.shape[-1], 2), axis=-1)


def round_to_nearest(weights: Array, scales: Array, bounds: tuple[int, int], *, pair_constraint: bool) -> Array:
    rounded = np.rint(weights / scales).clip(*bounds)
    if pair_constraint:
        second = rounded[..., 1::2]
        first = rounded[..., ::2][..., : second.shape[-1]]
        second[:] = second.clip(-PAIR_LIMIT - first, PAIR_LIMIT - first)
    return np.asarray(rounded, np.min_scalar_type(bounds[0]))


def round_with_feedback(
    problem: RoundingProblem, scales: Array, bounds: tuple[int, int], *, pair_constraint: bool
) -> Array:
    """Rounds one input at a time, and lets those still to come make up for it (GPTQ: Frantar et al., 2022).

    Inputs are correlated, so a weight that was rounded up can be offset by lowering those of similar inputs. The
    Hessian's factor says by how much. The inputs that vary most go first, while many others can still make up for them.
    Errors from earlier blocks are applied in one matrix product, which is what makes this fast.
    """
    order, size = problem.order, len(problem.order)
    place = np.argsort(order)
    wanted = np.ascontiguousarray((problem.best / scales)[:, :, order].swapaxes(1, 2), np.float32)
    feedback = problem.factor / np.einsum("gii->gi", problem.factor)[:, None]
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for end in range(size, 0, -BLOCK):
        start = max(end - BLOCK, 0)
        targets = wanted[:, start:end] + feedback[:, end:, start:end].swapaxes(1, 2) @ errors[:, end:]
        within = np.ascontiguousarray(feedback[:, start:end, start:end].swapaxes(1, 2))
        for k in range(end - 1, start - 1, -1):
            row = k - start
            target = targets[:, row] + (within[:, row : row + 1, row + 1 :] @ errors[:, k + 1 : end])[:, 0]
            nearest = np.minimum(np.maximum(np.rint(target), bounds[0]), bounds[1])
            if pair_constraint and (partner := order[k] ^ 1) < size:
                other = rounded[:, place[partner]]  # its neighbour in the kernel's order, or 0 if that is still to come
                nearest = np.minimum(np.maximum(nearest, -PAIR_LIMIT - other), PAIR_LIMIT - other)
            rounded[:, k], errors[:, k] = nearest, wanted[:, k] - nearest
    return np.asarray(rounded[:, place].swapaxes(1, 2), np.min_scalar_type(bounds[0]))
