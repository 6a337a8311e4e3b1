"""The ratios between the scales of a tensor's channels.

A narrow channel gains from a scale of its own. But a dense layer that reads it then holds that ratio in its weights,
and pays in their precision. So a ratio is the channel's share of the widest range, to some power from 0 to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.targets.formats import Format

EXPONENT_DENSE = 0.5
EXPONENT_DEPTHWISE = 0.75
EXPONENTS = (0.5, 0.25, 0.75, 0.95)  # never 1, since a channel that calibration seldom saw active needs headroom
INFLUENCES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
NUDGES = (1, 1 / 4, 1 / 2, 0.8, 1.25, 2, 4)  # of one end's influence
SWEEPS = 3
NARROWEST = 1e-3  # of the widest channel


@dataclass(frozen=True)
class ChannelRanges:
    """A tensor's lowest and highest value and its gain, for each channel."""

    low: Array
    high: Array
    gain: Array
    format: Format
    levels: int  # as `Scheme.ratio_levels`
    one_zero: bool
    capped: bool  # it ends in a ReLU6, which saturation performs only while no channel's range passes 6

    @property
    def widths(self) -> Array:
        """Each channel's range over the widest. Around a shared zero point, only its longer side counts."""
        widths = np.maximum(-self.low, self.high) if self.one_zero else self.high - self.low
        return np.asarray(widths / max(widths.max(), 1e-30))

    def only(self, channels: Array) -> Self:
        return replace(self, low=self.low[channels], high=self.high[channels], gain=self.gain[channels])

    def moved(self, offsets: Array) -> Self:
        return replace(self, low=np.minimum(self.low + offsets, 0), high=np.maximum(self.high + offsets, 0))

    def over(self, factors: Array) -> Self:
        """The tensor divided by these, with the gains that keep its error as it was."""
        return replace(self, low=self.low / factors, high=self.high / factors, gain=self.gain * factors**2)

    def error(self, ratios: Array) -> float:
        """Of rounding it to the finest scales that have these ratios and cover every channel."""
        low, high = self.low / ratios, self.high / ratios
        span = high.max() - low.min() if self.one_zero else (high - low).max()
        span = 2 * max(high.max(), -low.min()) if self.format.symmetric else span
        return float(self.gain @ (span * ratios / self.format.top) ** 2) / 12

    @property
    def ends(self) -> list[Array]:
        """What each channel needs of the tensor's levels. Around a shared zero point, each side has its own."""
        if not self.one_zero or self.format.symmetric:
            return [self.widths]
        return [end / max(-self.low.min(), self.high.max(), 1e-30) for end in (self.high, -self.low) if end.any()]


def equalize(widths: Array, exponent: float, top: int) -> Array:
    """Each channel's ratio, in `top`ths so that an integer holds it. A channel that was never active gets 1."""
    if not widths.any():
        return np.ones(len(widths))
    shares = np.where(widths > 0, np.maximum(widths / widths.max(), NARROWEST), 1)
    return np.asarray(np.ceil(top * shares**exponent) / top)


def by_rule(tensors: Sequence[ChannelRanges], read_densely: bool) -> Array:
    """For where the weights' error can't be predicted: a channel's ratio follows its largest width in any tensor."""
    widest = np.max([tensor.widths for tensor in tensors], axis=0)
    return equalize(widest, EXPONENT_DENSE if read_densely else EXPONENT_DEPTHWISE, tensors[0].levels)


def least_error(tensors: Sequence[ChannelRanges], weight_error: Callable[[Array], float]) -> Array:
    """The ratios with the least predicted error of all these tensors and of the weights that read them.

    The tensors may differ in which channels are wide, as before and after a gate. Giving one less influence makes
    its own scales coarser and the others' finer. Each tensor's influence is tried in turn, and then the exponent.
    """
    widths, influences = np.array([tensor.widths for tensor in tensors]), np.ones(len(tensors))

    def ratios(exponent: float, influences: Array) -> Array:
        return equalize((influences[:, None] * widths).max(axis=0), exponent, tensors[0].levels)

    def error(found: Array) -> float:
        return sum(tensor.error(found) for tensor in tensors) + weight_error(found)

    for index in (index for index, tensor in enumerate(tensors) if len(tensors) > 1 and not tensor.capped):
        trials = [np.r_[influences[:index], influence, influences[index + 1 :]] for influence in INFLUENCES]
        influences = min(trials, key=lambda influences: error(ratios(EXPONENT_DEPTHWISE, influences)))
    return min((ratios(exponent, influences) for exponent in EXPONENTS), key=error)


def least_error_by_ends(tensors: Sequence[ChannelRanges], weight_error: Callable[[Array], float]) -> Array:
    """As `least_error`, but each tensor's low and high end has an influence of its own, which places the zero point.

    After a swish, the wide channels are nearly all positive and the narrow ones are not, so the best place depends on
    which of them matter more.
    """
    levels, zeros = tensors[0].levels, np.zeros(len(tensors[0].low))
    ends = np.array([end for tensor in tensors for end in tensor.ends] or [zeros])
    least = np.ceil(levels * np.max([zeros, *(tensor.widths for tensor in tensors if tensor.capped)], axis=0)) / levels
    influences = np.ones(len(ends))

    def ratios(exponent: float, influences: Array) -> Array:
        return np.asarray(np.maximum(equalize((influences[:, None] * ends).max(axis=0), exponent, levels), least))

    def rounding_error(influences: Array) -> float:
        found = ratios(max(EXPONENTS), influences)
        return sum(tensor.error(found) for tensor in tensors)

    for index in list(range(len(ends))) * (SWEEPS if len(ends) > 1 else 0):
        trials = [influences * np.where(np.arange(len(ends)) == index, nudge, 1) for nudge in NUDGES]
        influences = min(trials, key=rounding_error)
    candidates = (ratios(exponent, influences) for exponent in EXPONENTS)
    return min(candidates, key=lambda found: sum(tensor.error(found) for tensor in tensors) + weight_error(found))
