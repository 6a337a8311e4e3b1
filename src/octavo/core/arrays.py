"""The types of arrays and of a model's outputs, and the activations that turn logits into probabilities."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = Mapping[str, Array]  # one sample's, each with its batch axis of 1


def shapes(arrays: Iterable[Array]) -> str:
    return ", ".join(str(list(array.shape)) for array in arrays)


def within_unit(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Whether they all lie from 0 to 1, as probabilities do. Rounding in 8 bits may overshoot a little."""
    return np.asarray(((values >= -0.01) & (values <= 1.01)).all(axis))


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def softmax(values: Array, axis: int = -1) -> Array:
    powers = np.exp(values - values.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())
