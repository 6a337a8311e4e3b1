"""The 95% interval of a speed-up. Those of scores are in `metrics/statistics.py`."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

from octavo.metrics.statistics import TAIL, WIDEST_LOG, Estimate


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
