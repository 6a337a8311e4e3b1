"""From a network and its statistics to everything that is decided before the first weight is rounded."""

import math
from collections.abc import Collection, Container
from dataclasses import dataclass, replace

import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.channels import find_chains
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.network import costs
from octavo.quantizer.network.quantized import PixelStem
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.conversions import simplify_conversions
from octavo.quantizer.planning.pixels import find_pixel_stem
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.placer import Placer
from octavo.quantizer.planning.precision import PrecisionPlanner
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.quantizer.planning.sensitivity import Sensitivity
from octavo.targets.cpus import Cpu
from octavo.targets.formats import FLOAT32
from octavo.tasks import task_named

UNROUNDED_SHARE = 0.015  # of all weights: in float regions, the most sensitive for their size stay float32
RUINOUS_WEIGHTS = 0.003  # a float layer whose rounding would cause this error stays float32, whatever its size
OVERHEAD = 0.07  # of float's size: about what a file takes beside its rounded weights


@dataclass(frozen=True)
class PlanOptions:
    """What a caller asks of the plan, beyond the recipe."""

    excluded_nodes: Collection[str] = ()  # the names of nodes that stay as they are
    only_layers: bool = False  # no layer is reshaped, and what lies between the layers runs in float where it may
    placement_index: int | None = None  # which of the placements to take, counted from the fastest, in a search
    most_weight_bytes: float | None = None  # layers get narrow weights until all weights take no more

    def excludes(self, step: Step) -> bool:
        return step.node.name in self.excluded_nodes or not step.origins.isdisjoint(self.excluded_nodes)


@dataclass(frozen=True)
class Plan:
    placement: Placement
    errors: dict[Step, float]  # each layer's predicted share of the noise at the outputs, over their signal
    pixel_stem: PixelStem | None = None
    pads_channels: bool = True
    placements: int = 0  # how many a search can choose from


def plan(network: Network, statistics: Statistics, spec: Spec, options: PlanOptions) -> Plan:
    scheme, steps, graph = network.scheme, network.steps, network.model.graph
    for step in steps:
        # Calibration keeps no statistics of a tensor that holds infinities, or whose size depends on the image.
        if any(value.name not in statistics.tensors for value in step.calibrated):
            step.leave_in_float()
    allowed = scheme.target.integer_operators
    excluded = {step for step in steps if options.excludes(step)}
    weightless = not options.only_layers or (scheme.static and scheme.target.integer_only)
    candidates = frozenset(
        step
        for step in steps
        if step.kind is not Kind.FLOAT and step not in excluded and (step.layer or weightless)
        if allowed is None or all(node.op_type in allowed for node in step.nodes)
    )
    takes_pixels = spec.quant.input == "uint8" and scheme.target.reads_pixels and not options.only_layers
    stem = find_pixel_stem(graph, candidates, spec.preprocess) if scheme.static and takes_pixels else None
    if stem:
        candidates = frozenset(step for step in candidates if step.node not in stem.before)
    planner = ScalePlanner(steps, statistics.tensors, scheme)
    sensitivity = Sensitivity.of(planner, candidates)

    index, paddable, placements = options.placement_index, False, 0
    placement = Placement(frozenset(s for s in candidates if scheme.dynamic and s.kind is Kind.LAYER_TO_FLOAT))
    trade = task_named(spec.task).objective.error_trade
    if scheme.static and (cpu := scheme.cpu):
        chains, trade = _paddable(graph, candidates, cpu), trade * cpu.error_weight
        required = next((step for step in candidates if stem and step.node is stem.node), None)
        placer = Placer(steps, candidates, sensitivity, chains, cpu, required, network.stock_offset_ns)
        paddable, placements = bool(chains), len(placer.options)
        chosen = placer.choose(trade) if index is None else placer.options[min(index, placements - 1)]
        for step in chosen.placement.row_rounded:  # the back end writes such a layer as one that ends in float
            step.kind = Kind.LAYER_TO_FLOAT
        placement = replace(chosen.placement, integer=chosen.placement.integer | chosen.placement.row_rounded)
        if index is None:  # a search has no one price of error, so it keeps every scale
            placement = simplify_conversions(planner, placement, cpu, chosen.price(trade))
    elif scheme.static:
        placement, placements = _by_error(planner, candidates, sensitivity, trade, options)

    # A search may spend the room under the gate's size limit, since float32 weights cost no time.
    rounded, included = scheme.weights.bits / FLOAT32.bits, [step for step in steps if step not in excluded]
    room = 0 if index is None else (spec.gate.max_size - rounded - OVERHEAD) / (1 - rounded)
    sensitive = _worth_keeping(included, placement.integer, sensitivity, max(room, UNROUNDED_SHARE))
    placement = replace(placement, float32_weights=placement.float32_weights.union(excluded, sensitive))
    return Plan(placement, sensitivity.by_layer(steps, placement), stem, paddable, placements)


def _by_error(
    planner: ScalePlanner, candidates: frozenset[Step], sensitivity: Sensitivity, trade: float, options: PlanOptions
) -> tuple[Placement, int]:
    """The placement for a target that has no costs, and how many there are to choose from."""
    scheme, index, precise, count = planner.scheme, options.placement_index, frozenset[Step](), 1
    if scheme.wide or not scheme.target.integer_only:
        chooser = PrecisionPlanner(planner.steps, candidates, sensitivity, scheme)
        count = len(chooser.options)
        precise = (chooser.choose(trade) if index is None else chooser.options[min(index, count - 1)]).precise
    swishes = frozenset(() if options.only_layers else sensitivity.uniform_swish_error)
    if scheme.wide:
        return Placement(candidates, swishes, wide=precise), count
    # A compiler runs a layer in half precision only where its weights, too, come from no DequantizeLinear.
    unrounded = frozenset(step for step in precise if step.layer)
    return Placement(candidates - precise, swishes - precise, float32_weights=unrounded), count


def _paddable(graph: ir.Graph, candidates: Collection[Step], cpu: Cpu) -> Container[ir.Value]:
    """The tensors whose channels will be padded. On a measured machine there are none, unless that pays."""
    chains = find_chains(graph)
    padded, plain = (
        math.fsum(cpu.nanoseconds(costs.in_integers(s, each, cpu)) for s in candidates) for each in (chains, ())
    )
    return chains if cpu.reshapes and not (cpu.measured and padded > plain) else ()


def _worth_keeping(steps: list[Step], integer: Collection[Step], sensitivity: Sensitivity, share: float) -> set[Step]:
    """The float layers whose weights stay float32: those that save the most error for each byte."""
    sizes = {step: step.layer.matrix.size for step in steps if step.layer}
    room, kept = share * sum(sizes.values()), set()
    for step in sorted(sizes, key=lambda step: -sensitivity.float_weight_error[step] / sizes[step]):
        if step not in integer and (sizes[step] <= room or sensitivity.float_weight_error[step] > RUINOUS_WEIGHTS):
            room -= sizes[step]
            kept.add(step)
    return kept
