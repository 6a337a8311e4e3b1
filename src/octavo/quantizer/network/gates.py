"""A swish whose channels keep their own scales. Its gate knows only one, so it reads a copy that is brought to one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.graph.exact.edit import Array, attribute
from octavo.quantizer.network.quantized import QuantizedNetwork, QuantParams, sigmoid_reach
from octavo.quantizer.network.steps import Step


@dataclass(frozen=True)
class GateCopy:
    """The swish of x is `x * gate(x * ratios)`, with each tensor under the one scale that the file shows."""

    ratios: Array  # one integer for each channel, counted from 0 as all integers are
    ratio_params: QuantParams
    copy_params: QuantParams  # of `x * ratios`; the range ends where the gate is 0 or 1
    gate_params: QuantParams

    @classmethod
    def of(cls, step: Step, network: QuantizedNetwork) -> Self:
        source = network.params[step.operands[0]]
        format, levels = source.format, network.scheme.ratio_levels
        unit = QuantParams.unit(format)

        def params(scale: float, zero: int) -> QuantParams:
            return QuantParams(format, np.array([scale]), np.array([zero]))

        ratios = unit.zero + np.rint(levels * source.scales / source.scale).astype(int)
        if step.node.op_type == "Sigmoid":
            copy, gate = params(sigmoid_reach(format) / format.largest, format.middle), unit
        else:  # with an even number of levels from 0 to 1, each level of the copy is exactly one of the gate's
            count = format.top - unit.zero - 1
            zero = format.middle if format.symmetric else round(count * attribute(step.node, "beta", 0.5))
            copy, gate = params(1 / (count * attribute(step.node, "alpha", 0.2)), zero), params(1 / count, unit.zero)
        return cls(ratios, params(1 / levels, unit.zero), copy, gate)
