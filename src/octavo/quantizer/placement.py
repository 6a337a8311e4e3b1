"""Which steps run in integers: predicted time against predicted error, with no stopwatch."""

import math
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.quantizer import costs
from octavo.quantizer.cut import FLOAT, Cut
from octavo.quantizer.sensitivity import Sensitivity
from octavo.quantizer.steps import Kind, Step

TRADE = 0.05  # the share of time worth paying to cut the error e-fold
NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Option:
    integer: frozenset[Step]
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
        *,
        vnni: bool,
    ) -> None:
        self.candidates = [step for step in steps if step in candidates]
        self._weights = sensitivity.weights
        self._in_float = {step: costs.nanoseconds(costs.in_float(step)) for step in steps}
        self._in_integers = {s: costs.nanoseconds(costs.in_integers(s, paddable), vnni=vnni) for s in self.candidates}
        makers = {value: step for step in self.candidates if step.kind is not Kind.LINEAR for value in step.outputs}
        floats = {v for step in steps for v in step.reads if step not in candidates or v not in step.operands}
        self._tensors = [
            _Tensor(
                makers.get(value),
                [step for step in self.candidates if value in step.operands],
                value in floats or value.is_graph_output(),
                costs.nanoseconds(costs.conversion(value)),
                sensitivity.entering[value],
                sensitivity.made[value],
            )
            for value in sensitivity.made
        ]

    def choose(self) -> Option:
        return min(self.options(), key=lambda o: math.log(o.nanoseconds) + TRADE * math.log(o.error + NEGLIGIBLE))

    def options(self) -> list[Option]:
        """The best placement for each of many prices of error, from the fastest to the most exact."""
        fastest = self._cheapest(0)
        unit = fastest.nanoseconds / max(fastest.error, 1e-30)
        return list(dict.fromkeys([fastest, *(self._cheapest(unit * price) for price in np.geomspace(0.005, 50, 40))]))

    def assess(self, integer: Collection[Step]) -> Option:
        time = sum(self._in_integers[step] if step in integer else own for step, own in self._in_float.items())
        error = sum(weight for step, weight in self._weights.items() if step in integer)
        for tensor in self._tensors:
            labels = {step in integer for step in tensor.readers} | ({False} if tensor.needed_in_float else set())
            made = tensor.maker in integer
            time += tensor.conversion * ((not made) in labels)
            error += tensor.made if made else tensor.entering * (True in labels)
        return Option(frozenset(integer), max(time, 1), error)

    def _cheapest(self, price: float) -> Option:
        cut = Cut()
        for step in self.candidates:
            cut.if_float(step, self._in_float[step])
            cut.if_any_integer([step], self._in_integers[step] + price * self._weights.get(step, 0))
        for tensor in self._tensors:
            parties = [*tensor.readers, *([tensor.maker] if tensor.maker else [])]
            pinned = [FLOAT] if tensor.needed_in_float or tensor.maker is None else []
            cut.if_mixed([*parties, *pinned], tensor.conversion)
            # A copy adds no error of its own; what it would cost to enter there is counted at its source.
            cut.if_any_integer(parties, price * min(tensor.entering, tensor.made if tensor.maker else math.inf))
            if tensor.maker:
                cut.if_any_integer([tensor.maker], price * max(tensor.made - tensor.entering, 0))
        chosen = cut.integers()
        return self.assess([step for step in self.candidates if step in chosen])
