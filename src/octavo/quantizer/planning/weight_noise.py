"""The error at the model's outputs that rounding one layer's weights causes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.quantizer.calibration.statistics import TensorStatistics
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Step
from octavo.targets.formats import Format

# Of nearest rounding's error. Feedback removes more than this suggests, but what it leaves is the same at every
# position, so that pooling doesn't average it out as it does the activations' noise.
LEFT_BY_FEEDBACK = 0.75
PAIRED = 1.2  # about how much coarser the pair constraint makes a row's scale


@dataclass(frozen=True)
class WeightNoise:
    """An output's noise is that of one weight, times the summed variance of the inputs that it reads."""

    largest: Array  # (groups, outputs, input channels): the largest weight of each window
    variances: Array  # of each input channel, times the taps that read it
    gains: Array  # (groups, outputs)
    scheme: Scheme
    format: Format

    @classmethod
    def of(cls, step: Step, statistics: Mapping[str, TensorStatistics], scheme: Scheme) -> Self:
        layer = step.layer
        assert layer is not None
        groups, rows, _ = layer.matrix.shape
        largest = abs(layer.matrix).reshape(groups, rows, layer.taps, -1).max(axis=2)
        format = scheme.weights_of(step)
        largest *= PAIRED if scheme.pair_constraint and not layer.depthwise else 1
        variances = _for_channels(statistics[str(layer.source.name)].variance, groups * largest.shape[2])
        gains = _for_channels(statistics[str(step.output.name)].gain, groups * rows)
        return cls(largest, layer.taps * variances, gains.reshape(groups, rows), scheme, format)

    def error(self, input_scales: Array | None = None) -> float:
        """In integers, the weights also hold the ratios between their input channels' scales."""
        ratios = np.ones(1) if input_scales is None else input_scales / input_scales.max()
        ratios = _for_channels(ratios, len(self.variances)).reshape(len(self.largest), 1, -1)
        scales = (self.largest * ratios.astype(np.float32)).max(axis=2).astype(float) / self.format.largest
        if input_scales is None and not self.scheme.per_channel:  # in integers, the outputs' scales even the rows out
            scales = scales.max()
        variances = (self.variances.reshape(ratios.shape) / ratios**2).sum(axis=2)
        return LEFT_BY_FEEDBACK * float((self.gains * scales**2 * variances).sum()) / 12


def _for_channels(values: Array, count: int) -> Array:
    """A tensor between a convolution and a matrix product has its statistics on one's axis. The other gets the mean."""
    return values if len(values) == count else np.full(count, values.mean())
