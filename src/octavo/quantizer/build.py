"""From a float network and its statistics to a file: plan, fit, write."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.edit import constant, operand, origins
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import activations
from octavo.measure.layers import Layer
from octavo.quantizer.backends import backend_of
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.fitting.examples import Corrections
from octavo.quantizer.fitting.fit import fit
from octavo.quantizer.network.layers import FEWEST_WEIGHTS, weight_axes
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import SIGMOIDS, Kind, Step
from octavo.quantizer.planning.layout import lay_out
from octavo.quantizer.planning.parts import part_by_range
from octavo.quantizer.planning.plan import Plan, PlanOptions, plan
from octavo.quantizer.planning.twins import twin_sensitive_channels
from octavo.quantizer.planning.weight_formats import choose_weight_formats, weight_bytes
from octavo.quantizer.result import Quantized
from octavo.tasks import task_named

# These copy or rearrange values, and cost little in any type, so the user isn't told of them.
_MOVING = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Concat", "Split", "Slice", "Gather"}


def build(network: Network, statistics: Statistics, spec: Spec, options: PlanOptions) -> Quantized:
    """Changes `network` in place."""
    objective, target = task_named(spec.task).objective, network.scheme.target
    scheme = replace(network.scheme, trims_logits=objective.best_score_wins and target.integer_only)
    network, backend = replace(network, scheme=scheme), backend_of(target)
    if scheme.static and scheme.per_channel and not options.only_layers:
        if scheme.target.scales.joins_as_one and not scheme.wide:  # 16 bits serve the same tensors with fewer operators
            network, statistics = part_by_range(network, statistics)
        if scheme.target.scales.joins_as_one or scheme.target.twins_channels:
            network, statistics = twin_sensitive_channels(network, statistics)
    planned = plan(network, statistics, spec, options)
    scheme, planned = choose_weight_formats(network, statistics, planned, options)
    network = replace(network, scheme=scheme)
    layers = _describe(planned.errors, planned.placement.integer, scheme)
    if scheme.static and scheme.target.integer_only and scheme.target.is_onnx:
        layers += _float_between_layers(network, planned)
    notes = (
        *network.notes,
        *_narrow_weights(network),
        *(_without_integer_form(network, planned) if scheme.static else ()),
        *_wide_layers(planned),
        *(_left_to_host(network) if scheme.static and scheme.target.integer_only else ()),
    )
    unfitted = lay_out(network, statistics, planned, options)
    corrections = Corrections(refit=not scheme.per_channel, means=not objective.answers_are_local)
    fitted = fit(unfitted, backend.simulator(unfitted), network.feeds, corrections)
    heads = backend.heads(fitted) if spec.quant.output == "answers" else ()
    error, size = sum(planned.errors.values()), weight_bytes(scheme, planned)
    return Quantized(backend.write(fitted), layers, notes, error, planned.placements, heads, size)


def _describe(errors: dict[Step, float], integer: Collection[Step], scheme: Scheme) -> tuple[Layer, ...]:
    """One entry for each of the float file's nodes, though a rewrite may have split it into several steps."""
    total, layers = max(sum(errors.values()), 1e-30), dict[str, Layer]()
    for step, error in errors.items():
        name, quantized, loss = _own_name(step.node), step in integer, error / total
        weights = scheme.weights_of(step)
        narrow = weights.name if weights.narrow else None
        if earlier := layers.get(name):
            quantized, loss, narrow = quantized and earlier.quantized, loss + earlier.loss, narrow or earlier.narrow
        layers[name] = Layer(name=name, op=step.node.op_type, quantized=quantized, loss=loss, narrow=narrow)
    return tuple(layers.values())


def _float_between_layers(network: Network, planned: Plan) -> tuple[Layer, ...]:
    """Where no float is allowed, each such operator is listed as a layer in float, so that the gate names it."""
    live = activations(network.model)
    nodes = [
        step.node
        for step in network.steps
        if not (step.last or step.layer or step in planned.placement.integer) and any(map(is_float, step.outputs))
        if any(value in live and is_float(value) for value in step.reads)
    ]
    return tuple(Layer(name=_own_name(node), op=node.op_type, quantized=False, loss=0) for node in nodes)


def _own_name(node: ir.Node) -> str:
    """A node that a rewrite made has the name of the one that it came from, followed by its own operator."""
    return max((name for name in origins(node) if str(node.name).startswith(name)), key=len, default=min(origins(node)))


def _narrow_weights(network: Network) -> list[str]:
    """A sentence on the layers that have narrow weights, where any were asked for or needed."""
    scheme, narrow = network.scheme, network.scheme.target.narrow_weights
    if not (narrow and (scheme.prefers_narrow or scheme.narrow_layers)):
        return []
    nodes = [node for node in network.model.graph.all_nodes() if weight_axes(node)]
    sizes = {node: sum(x.size for i in weight_axes(node) if (x := constant(node, i)) is not None) for node in nodes}
    share = sum(sizes[node] for node in nodes if node in scheme.narrow_layers) / max(sum(sizes.values()), 1)
    count, total = (len(set(map(_own_name, each))) for each in (scheme.narrow_layers, nodes))
    return [f"{count} of {total} layers, which hold {share:.0%} of the weights, have {narrow.name} weights."]


def _wide_layers(planned: Plan) -> list[str]:
    work = {step: step.layer.matrix.size * step.layer.positions for step in planned.errors if step.layer}
    if not (wide := [step for step in work if step in planned.placement.wide]):
        return []
    share = sum(work[step] for step in wide) / sum(work.values())
    return [f"{len(wide)} of {len(work)} layers, which do {share:.0%} of the multiply-adds, have 16-bit activations."]


def _left_to_host(network: Network) -> list[str]:
    live = activations(network.model)
    counts = Counter(
        node.op_type
        for step in network.steps
        if step.last and step.kind is Kind.FLOAT and any(value in live and is_float(value) for value in step.reads)
        for node in step.nodes
    )
    listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
    return [f"These operators follow the last layers, and are left to the host in float: {listed}."] if counts else []


def _without_integer_form(network: Network, planned: Plan) -> list[str]:
    """A sentence on the operators that had no choice. The tail behind the last layers is float by design."""
    live = activations(network.model)
    counts = Counter(
        "Gelu" if step.gelu else step.node.op_type
        for step in network.steps
        if step.kind is Kind.FLOAT and step.node.op_type not in _MOVING
        if not (planned.pixel_stem and step.node in planned.pixel_stem.before)
        if not (network.scheme.target.fuses_activations and step.node.op_type in (*SIGMOIDS, "LeakyRelu"))
        if any(value in live and is_float(value) for value in step.reads)
        if not step.last
        or any(math.prod(dims(operand(step.node, i))) >= FEWEST_WEIGHTS for i in weight_axes(step.node))
    )
    listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
    return [f"Octavo has no integer form for these operators, so they run in float: {listed}."] if counts else []
