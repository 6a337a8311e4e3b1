"""Which steps run in integers: predicted time against predicted error, with no stopwatch."""

import math
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.config.spec import TaskName
from octavo.quantizer.planning import costs
from octavo.quantizer.planning.min_cut import FLOAT, Cut
from octavo.quantizer.planning.sensitivity import Sensitivity
from octavo.quantizer.steps import Kind, Placement, Step
from octavo.targets.cpus import Cpu

# Flips, drift and lost agreement all grow as the root of the error. A hundredth of it is worth 3% of the time.
TRADE = 3.0
LANDMARK_TRADE = 20.0  # a point is read from the peak of a heat map, which small errors make jump
SLACK = 1.1  # but no more than this many times the time of everything in integers, nor more than the stock recipe's
TRUST = 1 / 3  # of the time that rewrites are predicted to save over that recipe; on some CPUs they save no more
PRICES = np.geomspace(0.3, 3000, 42)  # of a unit of error, in multiples of the fastest time


@dataclass(frozen=True)
class Option:
    placement: Placement
    nanoseconds: float
    error: float


@dataclass(frozen=True)
class _Tensor:
    maker: Step | None  # None where it is float whatever the placement
    readers: list[Step]  # those that could read it as integers
    needed_in_float: bool
    conversion: float
    entering: float
    made: float


class Placer:
    def __init__(
        self,
        steps: Sequence[Step],
        candidates: Collection[Step],
        sensitivity: Sensitivity,
        paddable: Container[ir.Value],
        cpu: Cpu,
    ) -> None:
        self.candidates = [step for step in steps if step in candidates]
        self._weights, self._flattening = sensitivity.weights, sensitivity.flattening
        self._surcharges = {step: cpu.nanoseconds(costs.channelwise(step)) for step in self._flattening}
        self._in_float = {step: cpu.nanoseconds(costs.in_float(step, cpu.block)) for step in steps}
        self._in_integers = {s: cpu.nanoseconds(costs.in_integers(s, paddable)) for s in self.candidates}
        stock = (cpu.nanoseconds(costs.in_integers(s, (), rewritten=False)) for s in self.candidates)
        self._saved_by_rewrites = sum(stock) - sum(self._in_integers.values())
        makers = {value: step for step in self.candidates if step.kind is not Kind.LINEAR for value in step.outputs}
        floats = {v for step in steps for v in step.reads if step not in candidates or v not in step.operands}
        self._tensors = [
            _Tensor(
                makers.get(value),
                [step for step in self.candidates if value in step.operands],
                value in floats or value.is_graph_output(),
                cpu.nanoseconds(costs.conversion(value)),
                sensitivity.entering[value],
                sensitivity.made[value],
            )
            for value in sensitivity.made
        ]

    def choose(self, task: TaskName | None) -> Option:
        options, plain = self.options(), self.assess(self.candidates).nanoseconds
        limit = min(SLACK * plain, plain + TRUST * self._saved_by_rewrites)
        affordable = [option for option in options if option.nanoseconds <= limit] or options[:1]
        trade = LANDMARK_TRADE if task == "landmarks" else TRADE
        return min(affordable, key=lambda option: math.log(option.nanoseconds) + trade * math.sqrt(option.error))

    def options(self) -> list[Option]:
        """The best placement for each of many prices of error, from the fastest to the most exact."""
        fastest = self._cheapest(0)
        return list(dict.fromkeys([fastest, *(self._cheapest(fastest.nanoseconds * price) for price in PRICES)]))

    def assess(self, integer: Collection[Step], channelwise: Collection[Step] = ()) -> Option:
        time = sum(self._in_integers[step] if step in integer else own for step, own in self._in_float.items())
        error = sum(weight for step, weight in self._weights.items() if step in integer)
        for step in (step for step in self.candidates if step in integer and step in self._flattening):
            time += self._surcharges[step] * (step in channelwise)
            error += self._flattening[step] * (step not in channelwise)
        for tensor in self._tensors:
            labels = {step in integer for step in tensor.readers} | ({False} if tensor.needed_in_float else set())
            made = tensor.maker in integer
            time += tensor.conversion * ((not made) in labels)
            error += tensor.made if made else tensor.entering * (True in labels)
        return Option(Placement(frozenset(integer), frozenset(channelwise)), max(time, 1), error)

    def _cheapest(self, price: float) -> Option:
        cut = Cut()
        for step in self.candidates:
            cut.if_float(step, self._in_float[step])
            swish = min(self._surcharges.get(step, 0), price * self._flattening.get(step, 0))
            cut.if_any_integer([step], self._in_integers[step] + price * self._weights.get(step, 0) + swish)
        for tensor in self._tensors:
            parties = [*tensor.readers, *([tensor.maker] if tensor.maker else [])]
            pinned = [FLOAT] if tensor.needed_in_float or tensor.maker is None else []
            cut.if_mixed([*parties, *pinned], tensor.conversion)
            for step in tensor.readers:
                if step.node.op_type == "MaxPool":  # straight after float it gets a kernel that is ten times slower
                    cut.require(step, tensor.maker or FLOAT)
            # A copy adds no error of its own; what it would cost to enter there is counted at its source.
            cut.if_any_integer(parties, price * min(tensor.entering, tensor.made if tensor.maker else math.inf))
            if tensor.maker:
                cut.if_any_integer([tensor.maker], price * max(tensor.made - tensor.entering, 0))
        chosen = cut.integers()
        worth_it = {step for step, cost in self._surcharges.items() if cost < price * self._flattening[step]}
        return self.assess({step for step in self.candidates if step in chosen}, worth_it & chosen)
