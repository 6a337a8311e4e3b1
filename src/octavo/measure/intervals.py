"""95% intervals. Images, or rounds of timing, are the independent draws, and two models are compared in pairs."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, ndtri, stdtrit

from octavo.measure.result import Estimate
from octavo.tasks.precision import AveragePrecision
from octavo.tasks.statistics import MAX_DB, Decibels, Mean, Share, Statistic

TAIL = 0.025
GROUPS = 64  # the most that a jackknife leaves out in turn
WIDEST_LOG = 7.0  # an interval reaches no further than e^7 times its value: all that one draw can say


def estimate(statistic: Statistic) -> Estimate:
    value = statistic.value
    if isinstance(statistic, Share):
        return _share(int(statistic.hits.sum()), len(statistic.hits))
    if isinstance(statistic, Mean):
        reach = _log_reach(statistic.values / value - 1) if value else 0.0
        return Estimate(value=value, low=value * np.exp(-reach), high=value * np.exp(reach))
    if isinstance(statistic, Decibels):
        signal, noise = statistic.signal, statistic.noise
        reach = _log_reach(signal / signal.mean() - noise / noise.mean()) if signal.any() and noise.any() else 0.0
        reach *= 10 / np.log(10)
        return Estimate(value=value, low=value - reach, high=min(value + reach, MAX_DB))
    if not len(statistic.objects):  # with nothing to find, nothing is known
        return Estimate(value=value, low=0, high=100)
    return _jackknife(value, statistic.weighted, statistic.images, flattered=True)


def drop(reference: Statistic, other: Statistic) -> Estimate:
    """The reference's score less the other's, on the same images."""
    if isinstance(reference, Share) and isinstance(other, Share):
        lost, gained = int((reference.hits & ~other.hits).sum()), int((other.hits & ~reference.hits).sum())
        return _paired_share(lost, gained, len(reference.hits))
    assert isinstance(reference, AveragePrecision) and isinstance(other, AveragePrecision)
    value = reference.value - other.value
    return _jackknife(value, lambda weights: reference.weighted(weights) - other.weighted(weights), other.images)


def speedup(reference_ms: Sequence[float], other_ms: Sequence[float]) -> Estimate:
    """The median of the interleaved rounds' ratios, and its interval from their order (the sign test's).

    A round that another program disturbed is far off, and would move a mean.
    """
    ratios = np.sort(np.divide(reference_ms, other_ms))
    count, value = len(ratios), float(np.median(ratios))
    # The chance that the true median lies below the k-th smallest ratio is that of at most k - 1 heads.
    chances = bdtr(np.arange(count // 2 + 1), count, 0.5)
    rank = int(np.searchsorted(chances, TAIL, side="right"))
    if not rank:
        return Estimate(value=value, low=0, high=value * np.exp(WIDEST_LOG))
    return Estimate(value=value, low=ratios[rank - 1], high=ratios[-rank])


def _share(hits: int, count: int) -> Estimate:
    """Jeffreys' interval, which holds near 0% and 100% too (Brown, Cai and DasGupta, 2001)."""
    low, high = 100 * betaincinv(hits + 0.5, count - hits + 0.5, [TAIL, 1 - TAIL])
    return Estimate(value=100 * hits / count, low=low if hits else 0, high=high if hits < count else 100)


def _paired_share(lost: int, gained: int, count: int) -> Estimate:
    """Wald's interval with half an image added to each cell (Agresti and Min, 2005), but never narrower than the
    chance of having seen no such image at all.
    """
    value, total = (lost - gained) / count, count + 2
    centre = (lost - gained) / total
    reach = -ndtri(TAIL) * np.sqrt(((lost + gained + 1) / total - centre**2) / total)
    reach = max(reach, 1 - (2 * TAIL) ** (1 / count))
    low, high = max(-1, min(centre - reach, value)), min(1, max(centre + reach, value))
    return Estimate(value=100 * (lost - gained) / count, low=100 * low, high=100 * high)


def _log_reach(influences: NDArray[np.float64]) -> float:
    """Half the width on a log scale, from each draw's relative pull on the estimate (the delta method)."""
    count = len(influences)
    if count < 2:
        return WIDEST_LOG
    return min(WIDEST_LOG, float(stdtrit(count - 1, 1 - TAIL) * influences.std(ddof=1) / np.sqrt(count)))


def _jackknife(
    value: float, metric: Callable[[NDArray[np.float32]], NDArray[np.float64]], images: int, flattered: bool = False
) -> Estimate:
    """The metric again with each group of images left out in turn (Kott, 2001). It needs no random numbers.

    A small sample flatters mAP, so its interval reaches down by the estimated bias too. In a difference that cancels.
    """
    floor = 0 if flattered else -100
    groups = min(images, GROUPS)
    if groups < 2:
        return Estimate(value=value, low=floor, high=100)
    weights = (np.arange(images) % groups != np.arange(groups)[:, None]).astype(np.float32)
    blocks = np.array_split(weights, min(groups, 1 + images // 500))  # so that the work takes bounded memory
    without = np.concatenate([metric(rows) for rows in blocks])
    reach = float(stdtrit(groups - 1, 1 - TAIL) * np.sqrt((groups - 1) * without.var()))
    centre = value - (groups - 1) * (without.mean() - value) if flattered else value
    return Estimate(value=value, low=max(floor, min(centre, value) - reach), high=min(100, value + reach))
