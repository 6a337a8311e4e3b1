"""The ratios between the scales of a tensor's channels.

A narrow channel gains from a scale of its own. But a dense layer that reads it then holds that ratio in its weights,
and pays in their precision. So a ratio is the channel's share of the widest range, to some power from 0 to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from octavo.graph.exact.edit import Array

EXPONENT_DENSE = 0.5
EXPONENT_DEPTHWISE = 0.75
EXPONENTS = (0.5, 0.25, 0.75, 0.95)  # never 1, since a channel that calibration seldom saw active needs headroom
INFLUENCES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
NARROWEST = 1e-3  # of the widest channel


@dataclass(frozen=True)
class ChannelRanges:
    """A tensor's lowest and highest value and its gain, for each channel."""

    low: Array
    high: Array
    gain: Array
    top: int  # its format's highest integer
    one_zero: bool
    capped: bool  # it ends in a ReLU6, which saturation performs only while no channel's range passes 6

    @property
    def widths(self) -> Array:
        """Each channel's range over the widest. Around a shared zero point, only its longer side counts."""
        widths = np.maximum(-self.low, self.high) if self.one_zero else self.high - self.low
        return np.asarray(widths / max(widths.max(), 1e-30))

    def error(self, ratios: Array) -> float:
        """Of rounding it to the finest scales that have these ratios and cover every channel."""
        low, high = self.low / ratios, self.high / ratios
        span = high.max() - low.min() if self.one_zero else (high - low).max()
        return float(self.gain @ (span * ratios / self.top) ** 2) / 12


def equalize(widths: Array, exponent: float, top: int) -> Array:
    """Each channel's ratio, in `top`ths so that an integer holds it. A channel that was never active gets 1."""
    if not widths.any():
        return np.ones(len(widths))
    shares = np.where(widths > 0, np.maximum(widths / widths.max(), NARROWEST), 1)
    return np.asarray(np.ceil(top * shares**exponent) / top)


def by_rule(tensors: Sequence[ChannelRanges], read_densely: bool) -> Array:
    """For where the weights' error can't be predicted: a channel's ratio follows its largest width in any tensor."""
    widest = np.max([tensor.widths for tensor in tensors], axis=0)
    return equalize(widest, EXPONENT_DENSE if read_densely else EXPONENT_DEPTHWISE, tensors[0].top)


def least_error(tensors: Sequence[ChannelRanges], weight_error: Callable[[Array], float]) -> Array:
    """The ratios with the least predicted error of all these tensors and of the weights that read them.

    The tensors may differ in which channels are wide, as before and after a gate. Giving one less influence makes
    its own scales coarser and the others' finer. Each tensor's influence is tried in turn, and then the exponent.
    """
    widths, influences = np.array([tensor.widths for tensor in tensors]), np.ones(len(tensors))

    def ratios(exponent: float, influences: Array) -> Array:
        return equalize((influences[:, None] * widths).max(axis=0), exponent, tensors[0].top)

    def error(found: Array) -> float:
        return sum(tensor.error(found) for tensor in tensors) + weight_error(found)

    for index in (index for index, tensor in enumerate(tensors) if len(tensors) > 1 and not tensor.capped):
        trials = [np.r_[influences[:index], influence, influences[index + 1 :]] for influence in INFLUENCES]
        influences = min(trials, key=lambda influences: error(ratios(EXPONENT_DEPTHWISE, influences)))
    return min((ratios(exponent, influences) for exponent in EXPONENTS), key=error)
