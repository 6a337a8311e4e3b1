"""Which steps run in integers: predicted time against predicted error, with no stopwatch.

Each step costs some time in float, and some time and error in integers. Each tensor that crosses between the two costs
a conversion. Once error has a price in time, the cheapest placement is a minimum cut. So we find that for many prices,
and choose among the results.
"""

import math
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from octavo.quantizer.network import costs
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.min_cut import FLOAT, MinCut
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.sensitivity import Sensitivity
from octavo.targets.cpus import Cpu

# Errors are noise power over signal power, at the model's outputs.
SPENDABLE_SAVING = 1 / 3  # of the time that rewrites are predicted to save over stock int8; some CPUs save no more
MARGIN = 0.95  # on a measured machine, integers must be predicted to take at most this much of float's time
ERROR_WORTH_MORE_TIME = 0.015  # from here on (under 18 dB), accuracy may cost more time, up to:
STILL_WORTH_IT = 0.85  # of the time of the faster of float and stock int8
ERROR_WORTH_ANY_TIME = 0.1  # a file that is predicted to be this far off (under 10 dB) is worth no speed
PRICES = np.geomspace(0.3, 3000, 42)  # of a unit of error, in multiples of the fastest time


@dataclass(frozen=True)
class Option:
    """A placement with its predicted time and error."""

    placement: Placement
    nanoseconds: float
    error: float

    def price(self, error_trade: float) -> float:
        """The nanoseconds that a little more error is worth here, by the measure of `Placer.choose`."""
        return self.nanoseconds * error_trade / (2 * math.sqrt(max(self.error, 1e-12)))


@dataclass(frozen=True)
class _Tensor:
    maker: Step | None  # None where it is written as float, whatever the placement
    readers: list[Step]  # those that could read it as integers
    needed_in_float: bool
    conversion_ns: float
    error_from_float: float
    error_from_integers: float


class Placer:
    """`candidates` are the steps that may run in integers, and `paddable` the tensors whose channels can be padded.

    The `required` step runs in integers whatever that costs. `stock_offset_ns` is that of the `Network`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        candidates: Collection[Step],
        sensitivity: Sensitivity,
        paddable: Container[ir.Value],
        cpu: Cpu,
        required: Step | None,
        stock_offset_ns: float,
    ) -> None:
        self._required, self._cpu = required, cpu
        self.candidates = [step for step in steps if step in candidates]
        self._weight_error, self._one_scale_error = sensitivity.integer_weight_error, sensitivity.uniform_swish_error
        self._channelwise_ns = {s: cpu.nanoseconds(costs.channelwise(s, cpu)) for s in self._one_scale_error}
        self._float_ns = {step: cpu.nanoseconds(costs.in_float(step, cpu.block)) for step in steps}
        self._integer_ns = {step: cpu.nanoseconds(costs.in_integers(step, paddable, cpu)) for step in self.candidates}
        # What a 1×1 layer between floats takes in time and adds in error, if it rounds its own rows.
        self._row_rounded = {
            step: (ns, sensitivity.input_rounding_error[step.layer.source] + self._weight_error[step])
            for step in self.candidates
            if "int.matrix.rows" in cpu.constants and step.kind is Kind.LAYER_TO_INTEGERS
            if step.layer and step.layer.pointwise
            if (ns := cpu.nanoseconds(costs.rounding_rows(step.layer))) < self._float_ns[step]
        }
        stock_ns = stock_offset_ns + sum(cpu.nanoseconds(costs.as_stock(step, cpu)) for step in self.candidates)
        self._saved_by_rewrites = stock_ns - sum(self._integer_ns.values())
        makers = {
            value: step for step in self.candidates if step.kind is not Kind.LAYER_TO_FLOAT for value in step.outputs
        }
        floats = {v for step in steps for v in step.reads if step not in candidates or v not in step.operands}
        self._tensors = [
            _Tensor(
                makers.get(value),
                [step for step in self.candidates if value in step.operands],
                value in floats or value.is_graph_output(),
                cpu.nanoseconds(costs.conversion(value)),
                sensitivity.input_rounding_error[value],
                sensitivity.output_rounding_error[value],
            )
            for value in sensitivity.output_rounding_error
        ]

    def choose(self, error_trade: float) -> Option:
        """The option with the least `log(time) + error_trade * √error`, among those that are fast enough.

        Flips, drift and lost agreement all grow as the root of the error. At a trade of 3, a hundredth of that root is
        worth 3% of the time.
        """

        def cost(option: Option) -> float:
            return math.log(option.nanoseconds) + error_trade * math.sqrt(option.error)

        options, all_integer_ns = self.options, self.assess(self.candidates).nanoseconds
        limit = self._cpu.slack * all_integer_ns
        if self._cpu.reshapes:
            limit = min(limit, all_integer_ns + SPENDABLE_SAVING * self._saved_by_rewrites)
        in_float = self.assess([self._required] if self._required else [])
        if self._cpu.measured:
            limit = min(limit, MARGIN * in_float.nanoseconds)
            if options[0].nanoseconds > MARGIN * in_float.nanoseconds:
                return in_float

        def best_within(limit: float) -> Option:
            within, power = [each for each in options if each.nanoseconds <= limit], self._cpu.error_power
            return min(within or options[:1], key=lambda x: x.nanoseconds * x.error**power if power else cost(x))

        if (best := best_within(limit)).error > 2 * self._cpu.most_error:
            still_fast = [option for option in options if option.nanoseconds <= STILL_WORTH_IT * in_float.nanoseconds]
            return next((each for each in still_fast if each.error <= self._cpu.most_error), min(options, key=cost))
        if best.error > ERROR_WORTH_MORE_TIME:
            alternative = min(in_float.nanoseconds, all_integer_ns + self._saved_by_rewrites)
            best = best_within(max(limit, STILL_WORTH_IT * alternative))
        return best if best.error < ERROR_WORTH_ANY_TIME else min(options, key=cost)

    @cached_property
    def options(self) -> list[Option]:
        """The best placement for each of many prices of error, from the fastest to the most exact."""
        fastest = self._cheapest(0)
        return list(dict.fromkeys([fastest, *(self._cheapest(fastest.nanoseconds * price) for price in PRICES)]))

    def assess(
        self, integer: Collection[Step], channelwise: Collection[Step] = (), row_rounded: Collection[Step] = ()
    ) -> Option:
        time = sum(self._integer_ns[step] if step in integer else ns for step, ns in self._float_ns.items())
        error = sum(own for step, own in self._weight_error.items() if step in integer)
        for step in (row_rounded := [step for step in self._row_rounded if step in row_rounded]):
            time, error = time + self._row_rounded[step][0] - self._float_ns[step], error + self._row_rounded[step][1]
        for swish in (step for step in self.candidates if step in integer and step in self._one_scale_error):
            if swish in channelwise:
                time += self._channelwise_ns[swish]
            else:
                error += self._one_scale_error[swish]
        for tensor in self._tensors:
            read_as_integers = any(step in integer for step in tensor.readers)
            read_as_float = tensor.needed_in_float or any(step not in integer for step in tensor.readers)
            if tensor.maker in integer:
                error += tensor.error_from_integers
                time += tensor.conversion_ns if read_as_float else 0
            elif read_as_integers:
                error += tensor.error_from_float
                time += tensor.conversion_ns
        placement = Placement(frozenset(integer), frozenset(channelwise), row_rounded=frozenset(row_rounded))
        return Option(placement, max(time, 1), error)

    def _cheapest(self, price: float) -> Option:
        """The placement with the least time plus `price` times error."""
        cut = MinCut()
        by_rows = {step: ns + price * error for step, (ns, error) in self._row_rounded.items()}
        by_rows = {step: cost for step, cost in by_rows.items() if cost < self._float_ns[step]}
        for step in self.candidates:
            cut.if_float(step, by_rows.get(step, self._float_ns[step]))
            # A swish pays either in time or in error, whichever is cheaper.
            swish = min(self._channelwise_ns.get(step, 0), price * self._one_scale_error.get(step, 0))
            cut.if_any_integer([step], self._integer_ns[step] + price * self._weight_error.get(step, 0) + swish)
        if self._required:
            cut.if_float(self._required, 10 * sum(self._float_ns.values()))
        for tensor in self._tensors:
            users = [*tensor.readers, *([tensor.maker] if tensor.maker else [])]
            always_float = [FLOAT] if tensor.needed_in_float or tensor.maker is None else []
            cut.if_mixed([*users, *always_float], tensor.conversion_ns)
            for step in tensor.readers:
                if step.node.op_type == "MaxPool":  # straight after float it gets a kernel that is ten times slower
                    cut.require(step, tensor.maker or FLOAT)
            # The tensor is rounded once if any user runs in integers, and more coarsely if its maker does. A copy's
            # output has no error of its own, since that is counted at its source. If the copy runs in float, the
            # rounding after it goes uncounted here, since a cut can't express that. `assess` counts it.
            if tensor.maker is None:
                cut.if_any_integer(users, price * tensor.error_from_float)
            else:
                cut.if_any_integer(users, price * min(tensor.error_from_float, tensor.error_from_integers))
                cut.if_any_integer([tensor.maker], price * max(tensor.error_from_integers - tensor.error_from_float, 0))
        chosen = cut.integers() | {self._required}
        worth_it = {step for step, ns in self._channelwise_ns.items() if ns < price * self._one_scale_error[step]}
        return self.assess(
            {step for step in self.candidates if step in chosen}, worth_it & chosen, by_rows.keys() - chosen
        )
