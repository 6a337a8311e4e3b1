"""The float model in the form that both calibrating and quantizing start from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

import onnx_ir as ir

from octavo.graph import exact, probe, walk
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed
from octavo.graph.passes import TOLERANCE, run_checked
from octavo.graph.prepare import converting
from octavo.graph.variants import with_variants
from octavo.quantizer.network import costs
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.fusion import fuse_activations
from octavo.quantizer.network.host import keep_in_integers
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Step, find_steps, round_heads
from octavo.targets.base import FOR_SPEED
from octavo.targets.cpus import Cpu

# In later opsets, ONNX Runtime on x86 adds pairs of its own to a graph with int8 activations, and then refuses them.
NEWEST_FOR_INT8 = 20
OLDEST_FOR_INT16 = 21

Result = TypeVar("Result")


@dataclass(frozen=True)
class Network:
    """Rewritten for a target, traced, and cut into steps."""

    model: ir.Model
    scheme: Scheme
    feeds: Feeds
    steps: list[Step]
    probes: list[Feed]  # the first feed, and its variants at the other batch and sizes that the model admits
    notes: list[str]  # a sentence for each rewrite that failed its check
    stock_offset_ns: float  # on a measured machine, how much longer the stock file takes for lacking the rewrites
    dithers: Mapping[ir.Value, Array] = field(default_factory=dict)  # as in `QuantizedNetwork`

    @classmethod
    def load(cls, path: Path, feeds: Feeds, scheme: Scheme) -> Self:
        model = ir.load(path, format="protobuf")
        probes = with_variants(model, feeds[0])
        if scheme.wide:
            model = run_checked(model, [converting(max(walk.opset(model), OLDEST_FOR_INT16))], probes)[0]
        elif scheme.activations.signed and walk.opset(model) > NEWEST_FOR_INT8:
            model = run_checked(model, [replace(converting(NEWEST_FOR_INT8), optional=True)], probes)[0]
        rewrites = [exact.REWRITES[name] for name in scheme.target.rewrites]
        weigher = _Weigher(scheme.cpu)
        model, notes = exact.rewrite(model, probes, rewrites, weigher.pays)
        return cls(model, scheme, feeds, steps_for(model.graph, scheme), probes, notes, weigher.stock_offset_ns)

    def edited(self, change: str, edit: Callable[[ir.Graph], Result]) -> tuple[Self, Result]:
        """Changes the graph in place, and checks that it computes the same. The steps are found anew."""
        before = probe.smooth_results(self.model, self.probes)
        result = edit(self.model.graph)
        exact.retrace(self.model, self.probes)
        if fault := probe.first_difference(before, probe.smooth_results(self.model, self.probes), TOLERANCE):
            raise probe.CheckFailed(f"{change}, {fault}")
        return replace(self, steps=steps_for(self.model.graph, self.scheme)), result


def steps_for(graph: ir.Graph, scheme: Scheme) -> list[Step]:
    integer_only = scheme.static and scheme.target.integer_only
    steps = find_steps(graph, ends_in_float=not integer_only)
    if integer_only:
        keep_in_integers(steps, in_qdq=scheme.target.is_onnx)
    if scheme.static and scheme.target.rounds_heads:
        round_heads(steps)
    if scheme.static and scheme.target.fuses_activations:
        fuse_activations(steps, and_sums=scheme.target.fuses_sums)
    return steps


@dataclass
class _Weigher:
    """On a measured machine, a rewrite that is made for speed must be predicted to give some."""

    cpu: Cpu | None
    stock_offset_ns: float = 0

    def pays(self, name: str, before: ir.Graph, after: ir.Graph) -> bool:
        if name not in FOR_SPEED or self.cpu is None or not self.cpu.measured:
            return True
        old, new = find_steps(before), find_steps(after)
        if costs.at_best(new, self.cpu) > costs.at_best(old, self.cpu):
            return False
        # This can be negative: a folded Focus layer would be slow in the stock file, but that file doesn't fold it.
        self.stock_offset_ns += costs.all_as_stock(old, self.cpu) - costs.all_as_stock(new, self.cpu)
        return True
