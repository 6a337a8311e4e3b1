"""What counts as error in a task's outputs while quantizing."""

from collections.abc import Sequence

import numpy as np

from octavo.core.arrays import Array, sigmoid


class Objective:
    """By default it weighs the noise of all outputs alike."""

    # The error of a placement is worth this much of its time: at 3, a root-mean-square error of 1% is worth 3%.
    error_trade: float = 3.0
    # Whether an answer comes from a few places in the image, as a box does, and not from all of it.
    answers_are_local: bool = False
    # Whether the answer is the class with the highest score, so that the lowest scores needn't be exact.
    best_score_wins: bool = False
    # Operators at the end of the graph that don't change the answer, so that error is measured ahead of them.
    transparent_operators: tuple[str, ...] = ()

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """A random direction in each float tensor, along which the mean square of a change is the relative error."""
        return [anywhere(tensor, random) for tensor in tensors]


def random_signs(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return np.asarray(random.integers(0, 2, shape, np.int8).astype(np.float32) * 2 - 1)


def anywhere(tensor: Array, random: np.random.Generator) -> Array:
    """The direction that measures noise over signal."""
    return np.asarray(random_signs(tensor.shape, random) * noise_weights(tensor), np.float32)


def between_two_best(logits: Array, axis: int, random: np.random.Generator) -> Array:
    """For each pixel or step, the gap between its two leading classes, weighed by how near it is to changing sides."""
    direction, finite = np.zeros_like(logits), np.nan_to_num(logits, posinf=0)
    first = finite.argmax(axis, keepdims=True)
    gaps = np.take_along_axis(finite, first, axis)
    if logits.shape[axis] > 1:
        np.put_along_axis(finite, first, -np.inf, axis)
        second = finite.argmax(axis, keepdims=True)
        gaps = gaps - np.take_along_axis(finite, second, axis)
    doubt = sigmoid(gaps) * sigmoid(-gaps)
    weights = random_signs(gaps.shape, random) * np.sqrt(doubt / gaps.size)
    np.put_along_axis(direction, first, weights, axis)
    if logits.shape[axis] > 1:
        np.put_along_axis(direction, second, -weights, axis)
    return direction


def noise_weights(tensor: Array) -> Array:
    """One over the root of the signal's energy, and 0 at infinite values. A constant's signal is its own size."""
    finite = np.isfinite(tensor)
    values = tensor if finite.all() else tensor[finite]
    if not values.any():
        return np.zeros(tensor.shape, np.float32)
    spread = values.std() if values.min() < values.max() else np.abs(values).max()
    return np.where(finite, 1 / np.float32(max(spread, 1e-12) * np.sqrt(values.size)), np.float32(0))
