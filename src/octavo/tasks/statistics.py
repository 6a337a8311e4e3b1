"""A metric together with what each image gave to it, from which `measure.intervals` works out its error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from octavo.tasks.precision import AveragePrecision

MAX_DB = 150.0  # stands for no noise at all; float32 itself resolves 144 dB


@dataclass(frozen=True)
class Share:
    """The percentage of images that are hits."""

    hits: NDArray[np.bool_]

    @property
    def value(self) -> float:
        return 100 * int(self.hits.sum()) / len(self.hits)


@dataclass(frozen=True)
class Mean:
    """The mean of a distance, which is never negative."""

    values: NDArray[np.float64]

    @property
    def value(self) -> float:
        return float(self.values.mean())


@dataclass(frozen=True)
class Decibels:
    """Total signal power over total noise power."""

    signal: NDArray[np.float64]
    noise: NDArray[np.float64]

    @property
    def value(self) -> float:
        if not self.noise.any():
            return MAX_DB
        return float(np.clip(10 * np.log10(max(self.signal.sum() / self.noise.sum(), 1e-30)), -MAX_DB, MAX_DB))


Statistic = Share | Mean | Decibels | AveragePrecision
