"""A metric's value together with what each sample gave to it, from which its 95% interval follows.

Samples are the independent draws, and two models are compared in pairs. `import scipy` loads each part only when it is
first used, which matters since checking a spec imports every task.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from octavo.config.spec import Frozen

TAIL = 0.025
GROUPS = 64  # the most groups of samples that an interval is worked out from
WIDEST_LOG = 7.0  # an interval reaches no further than e^7 times its value: all that one draw can say
MAX_DB = 150.0  # stands for no noise at all; float32 itself resolves 144 dB


class Estimate(Frozen):
    """A measured value and its 95% interval. An exact value has no width."""

    value: float
    low: float
    high: float


UNKNOWN = Estimate(value=0, low=0, high=100)  # of a percentage, where there was nothing to measure


class Statistic(ABC):
    @property
    @abstractmethod
    def value(self) -> float: ...

    @abstractmethod
    def estimate(self) -> Estimate: ...

    def drop_to(self, other: Self) -> Estimate:
        """This score less the other's, on the same samples. Only a metric with labels needs it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Share(Statistic):
    """The percentage of samples that are hits."""

    hits: NDArray[np.bool_]

    @property
    def value(self) -> float:
        return 100 * int(self.hits.sum()) / len(self.hits)

    def estimate(self) -> Estimate:
        return _jeffreys(int(self.hits.sum()), len(self.hits))

    def drop_to(self, other: Self) -> Estimate:
        """Wald's interval with half a sample added to each cell (Agresti and Min, 2005), but never narrower than the
        chance of having seen no changed sample at all.
        """
        lost, gained = int((self.hits & ~other.hits).sum()), int((other.hits & ~self.hits).sum())
        count = len(self.hits)
        value, total = (lost - gained) / count, count + 2
        centre = (lost - gained) / total
        reach = -scipy.special.ndtri(TAIL) * np.sqrt(((lost + gained + 1) / total - centre**2) / total)
        reach = max(reach, 1 - (2 * TAIL) ** (1 / count))
        low, high = max(-1, min(centre - reach, value)), min(1, max(centre + reach, value))
        return Estimate(value=100 * (lost - gained) / count, low=100 * low, high=100 * high)


@dataclass(frozen=True)
class PooledShare(Statistic):
    """The percentage of hits where each sample has many, such as its pixels. Those are not independent draws."""

    hits: NDArray[np.float64]
    totals: NDArray[np.float64]

    @property
    def value(self) -> float:
        return float(100 * self.hits.sum() / max(self.totals.sum(), 1))

    def estimate(self) -> Estimate:
        """The delta method for the share of misses, but no narrower than if every value were a draw of its own."""
        if not self.totals.any():
            return UNKNOWN
        independent, misses = _jeffreys(int(self.hits.sum()), int(self.totals.sum())), self.totals - self.hits
        factor = np.exp(_ratio_reach(misses, self.totals))
        low, high = 100 - (100 - self.value) * factor, 100 - (100 - self.value) / factor
        return Estimate(value=self.value, low=max(0, min(low, independent.low)), high=max(high, independent.high))


@dataclass(frozen=True)
class Average(Statistic):
    """The mean of any numbers, with Student's interval."""

    values: NDArray[np.float64]

    @property
    def value(self) -> float:
        return float(self.values.mean())

    def estimate(self) -> Estimate:
        reach = _student_reach(self.values) if len(self.values) > 1 else 0.0
        return Estimate(value=self.value, low=self.value - reach, high=self.value + reach)

    def drop_to(self, other: Self) -> Estimate:
        return Average(self.values - other.values).estimate()


class Mean(Average):
    """The mean of a distance, which is never negative."""

    def estimate(self) -> Estimate:
        value = self.value
        reach = _log_reach(self.values / value - 1) if value else 0.0
        return Estimate(value=value, low=value * np.exp(-reach), high=value * np.exp(reach))


@dataclass(frozen=True)
class Decibels(Statistic):
    """Total signal power over total noise power."""

    signal: NDArray[np.float64]
    noise: NDArray[np.float64]

    @property
    def value(self) -> float:
        if not self.noise.any():
            return MAX_DB
        return float(np.clip(10 * np.log10(max(self.signal.sum() / self.noise.sum(), 1e-30)), -MAX_DB, MAX_DB))

    def estimate(self) -> Estimate:
        reach = _ratio_reach(self.signal, self.noise) * 10 / np.log(10)
        return Estimate(value=self.value, low=self.value - reach, high=min(self.value + reach, MAX_DB))


class MeanOverClasses(Statistic):
    """In percent, the mean of each class's score, such as mAP. Its interval comes from leaving samples out."""

    samples: int

    @abstractmethod
    def by_class(self, weights: NDArray[np.float32]) -> dict[int, NDArray[np.float64]]:
        """A score for each row of `weights`, or NaN where the row leaves the class without any sample."""

    @cached_property
    def per_class(self) -> dict[int, float]:
        return {label: float(x[0]) for label, x in self.by_class(np.ones((1, self.samples), np.float32)).items()}

    @cached_property
    def value(self) -> float:
        return float(self.weighted(np.ones((1, self.samples), np.float32))[0])

    def weighted(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        """The metric for each row of `weights`, which says how many times each sample counts."""
        table = np.array(list(self.by_class(weights).values())).reshape(-1, len(weights))
        return np.asarray(np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1))

    def estimate(self) -> Estimate:
        return jackknife(self.value, self.weighted, self.samples, flattered=True) if self.per_class else UNKNOWN

    def drop_to(self, other: Self) -> Estimate:
        drop = self.value - other.value
        return jackknife(drop, lambda rows: self.weighted(rows) - other.weighted(rows), self.samples)


TEMPERATURES = 2.0 ** np.arange(-2, 2.1, 0.25)  # that are tried on a model's probabilities; the middle one is 1


def expected_loss(losses: NDArray[np.float64]) -> Estimate:
    """In percent, the mean of each sample's expected loss, from 0 to 1.

    The interval adds half a sample that is lost for certain, since a rare gross fault may not have shown yet.
    """
    total = len(losses) + 0.5
    centre, square = (losses.sum() + 0.5) / total, (np.square(losses).sum() + 0.5) / total
    value, reach = float(losses.mean()), -scipy.special.ndtri(TAIL) * np.sqrt((square - centre**2) / total)
    return Estimate(value=100 * value, low=100 * max(value - reach, 0), high=100 * min(centre + reach, 1))


def ratio_of_sums(above: NDArray[np.float64], below: NDArray[np.float64]) -> Estimate:
    """In percent, one sum over another, where each sample adds to both (Fieller, 1954). It may be negative."""
    count, means = len(above), np.array([above.mean(), below.mean()])
    value = float(100 * means[0] / (means[1] or 1))
    if count > 1:
        (aa, ab), (_, bb) = np.outer(means, means) - _student(count) ** 2 * np.cov(above, below) / count
        if bb > 0:  # otherwise the lower sum may be 0, and the ratio anything
            reach = np.sqrt(max(ab**2 - aa * bb, 0))
            low, high = 100 * (ab - reach) / bb, 100 * (ab + reach) / bb
            return Estimate(value=value, low=min(low, value), high=max(high, value))
    return Estimate(value=value, low=value - 100, high=value + 100)


def jackknife(
    value: float, metric: Callable[[NDArray[np.float32]], NDArray[np.float64]], samples: int, flattered: bool = False
) -> Estimate:
    """A percentage, or a difference of two, again with each group of samples left out in turn (Kott, 2001).

    `metric` gives the value for each row of weights, which says how many times each sample counts. Where a small sample
    is `flattered`, as by mAP, the interval reaches down by the estimated bias too. In a difference that bias cancels.
    """
    floor = 0 if flattered else -100
    groups = min(samples, GROUPS)
    if groups < 2:
        return Estimate(value=value, low=floor, high=100)
    weights = (np.arange(samples) % groups != np.arange(groups)[:, None]).astype(np.float32)
    blocks = np.array_split(weights, min(groups, 1 + samples // 500))  # so that the work takes bounded memory
    without = np.concatenate([metric(rows) for rows in blocks])
    reach = float(_student(groups) * np.sqrt((groups - 1) * without.var()))
    centre = value - (groups - 1) * (without.mean() - value) if flattered else value
    return Estimate(value=value, low=max(floor, min(centre, value) - reach), high=min(100, value + reach))


def _jeffreys(hits: int, count: int) -> Estimate:
    """Jeffreys' interval, which holds near 0% and 100% too (Brown, Cai and DasGupta, 2001)."""
    low, high = 100 * scipy.special.betaincinv(hits + 0.5, count - hits + 0.5, [TAIL, 1 - TAIL])
    return Estimate(value=100 * hits / count, low=low if hits else 0, high=high if hits < count else 100)


def _ratio_reach(above: NDArray[np.float64], below: NDArray[np.float64]) -> float:
    """Half the width, on a log scale, of the interval of one sum over another."""
    return _log_reach(above / above.mean() - below / below.mean()) if above.any() and below.any() else 0.0


def _log_reach(influences: NDArray[np.float64]) -> float:
    """Half the width on a log scale, from each draw's relative pull on the estimate (the delta method)."""
    return min(WIDEST_LOG, _student_reach(influences)) if len(influences) > 1 else WIDEST_LOG


def _student_reach(values: NDArray[np.float64]) -> float:
    """Half the width of the interval of their mean."""
    return float(_student(len(values)) * values.std(ddof=1) / np.sqrt(len(values)))


def _student(count: int) -> float:
    """Student's t for the interval of so many draws."""
    return float(scipy.special.stdtrit(count - 1, 1 - TAIL))
