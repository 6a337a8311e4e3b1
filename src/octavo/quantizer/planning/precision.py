"""Which steps get more than 8 bits, on a target whose kernels have no measured costs: 16-bit integers, or float.

Such a step is taken to cost twice its work, and to round nothing. Once error has a price in work, the best choice is
a minimum cut, as in `placer.py`. The cut's INTEGER side is 8 bits here, and its FLOAT side is the other type.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.trace import dims
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.constraints import ScaleConstraints
from octavo.quantizer.planning.min_cut import MinCut
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.sensitivity import Sensitivity

# Work is counted in multiply-adds. Moving data takes as long as so many of them.
WORK_A_VALUE = 16
WORK_A_FLOAT_WEIGHT = 64
MOST_MULTIPLY_ADDS = 1 / 3  # of all layers', which may leave 8 bits outside a search
MOST_FLOAT_WEIGHTS = 0.1  # likewise, since each takes four bytes in the file
ERROR_TRADE = 15  # times the task's own, since whoever allows more bits wants accuracy for them
PRICES = np.geomspace(1, 1e5, 60)  # of a unit of error, in multiples of all work


@dataclass(frozen=True)
class Choice:
    precise: frozenset[Step]
    work: float  # that it adds, as a share of all
    error: float


class PrecisionPlanner:
    """The `candidates` can run in 8 bits. Those that leave them get the scheme's `wide` format, or else float."""

    def __init__(
        self, steps: Sequence[Step], candidates: Collection[Step], sensitivity: Sensitivity, scheme: Scheme
    ) -> None:
        self._steps, self._to_float = [step for step in steps if step in candidates], scheme.wide is None
        work = {step: self._work_of(step) for step in self._steps}
        total = max(sum(work.values()), 1)
        self._work = {step: own / total for step, own in work.items()}
        weights = [([step], error) for step, error in sensitivity.integer_weight_error.items() if step in candidates]
        self._fixed_error = 0 if self._to_float else sum(error for _, error in weights)
        self._errors = weights if self._to_float else []  # each arises if any of its steps has 8 bits

        users: dict[ir.Value, list[Step]] = {}
        for step in self._steps:
            for value in (*step.operands, *([] if step.kind is Kind.LAYER_TO_FLOAT else step.outputs)):
                users.setdefault(value, []).append(step)
        self._conversions = [(each, WORK_A_VALUE * math.prod(dims(value)) / total) for value, each in users.items()]
        # A copy in 8 bits, or a reader of one, rounds the values of the tensor that it comes from.
        sharing: dict[ir.Value, list[Step]] = {}
        for value, sources in ScaleConstraints(steps, Placement(frozenset(candidates)), scheme).sources.items():
            for source in sources:
                sharing.setdefault(source, []).extend(users[value])
        for source, each in sharing.items():
            # A layer takes any scales for its input. Other steps bind them, which makes the rounding coarser.
            least = sensitivity.input_rounding_error[source]
            binding = [step for step in each if step.layer is None or source in step.outputs]
            self._errors += [(each, least), (binding, max(sensitivity.output_rounding_error[source] - least, 0))]

    def choose(self, error_trade: float) -> Choice:
        """The option with the least `work + trade × √error`, of those that keep most layers in 8 bits."""
        allowed = [option for option in self.options if self._is_modest(option.precise)]
        return min(allowed, key=lambda option: option.work + ERROR_TRADE * error_trade * math.sqrt(option.error))

    @cached_property
    def options(self) -> list[Choice]:
        """The best choice for each of many prices of error, from 8 bits everywhere to the most exact."""
        return list(dict.fromkeys([self._assess(frozenset()), *map(self._cheapest, PRICES)]))

    def _work_of(self, step: Step) -> float:
        values = WORK_A_VALUE * sum(math.prod(dims(value)) for value in (*step.operands, *step.outputs))
        weights = WORK_A_FLOAT_WEIGHT * _weights(step) if self._to_float else 0
        return _multiply_adds(step) + values + weights

    def _is_modest(self, precise: Collection[Step]) -> bool:
        limits = {_multiply_adds: MOST_MULTIPLY_ADDS, _weights: MOST_FLOAT_WEIGHTS if self._to_float else 1}
        return all(sum(map(count, precise)) <= most * sum(map(count, self._steps)) for count, most in limits.items())

    def _assess(self, precise: frozenset[Step]) -> Choice:
        work = math.fsum(self._work[step] for step in precise)
        work += sum(cost for steps, cost in self._conversions if len({step in precise for step in steps}) > 1)
        error = sum(error for steps, error in self._errors if not precise.issuperset(steps))
        return Choice(precise, work, self._fixed_error + error)

    def _cheapest(self, price: float) -> Choice:
        cut = MinCut()
        for step in self._steps:
            cut.if_float(step, self._work[step])
        for steps, cost in self._conversions:
            cut.if_mixed(steps, cost)
        for steps, error in self._errors:
            cut.if_any_integer(steps, price * error)
        narrow = cut.integers()
        return self._assess(frozenset(step for step in self._steps if step not in narrow))


def _weights(step: Step) -> int:
    return step.layer.matrix.size if step.layer else 0


def _multiply_adds(step: Step) -> int:
    return step.layer.matrix.size * step.layer.positions if step.layer else 0
