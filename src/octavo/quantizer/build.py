"""From a float network and its statistics to a quantized model: plan, shape the layers for the kernels, fit, finish."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph import probe
from octavo.graph.ending import Head
from octavo.graph.exact import retrace
from octavo.graph.exact.channels import pad_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import constant, operand, origins
from octavo.graph.exact.stem import is_stem, widen_stem
from octavo.graph.exact.trace import is_float
from octavo.graph.passes import TOLERANCE
from octavo.graph.pixels import PIXELS
from octavo.graph.walk import activations
from octavo.measure.layers import Layer
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics
from octavo.quantizer.emit.finish import finish_model
from octavo.quantizer.emit.heads import find_heads
from octavo.quantizer.emit.weights import FEWEST, weight_axes
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.fitting.corrections import Corrections
from octavo.quantizer.fitting.fit import fit
from octavo.quantizer.network.costs import rewrite_pays
from octavo.quantizer.network.rewritten import Network, steps_for
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import SIGMOIDS, Kind, Step, channels_last
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.plan import Plan, PlanOptions, plan
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.quantizer.quantized import Quantized
from octavo.quantizer.verify import CheckFailed
from octavo.targets.cpus import Cpu
from octavo.tasks import task_named

# These copy or rearrange values, and cost little in any type, so the user isn't told of them.
_MOVING = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Concat", "Split", "Slice", "Gather"}


def build(
    network: Network, statistics: Statistics, spec: Spec, options: PlanOptions, kept_tensors: Collection[str] = ()
) -> Quantized:
    """Uses up the network. The `kept_tensors` keep their names."""
    scheme, planned = Scheme.of(spec.quant), plan(network, statistics, spec, options)
    layers = _describe(planned.errors, planned.placement.integer)
    notes = (*network.notes, *(_without_integer_form(network, scheme, planned) if scheme.static else ()))
    corrections = Corrections(refit=not scheme.per_channel, means=not task_named(spec.task).objective.answers_are_local)
    model, heads = write(network, statistics, scheme, planned, corrections, options, kept_tensors)
    return Quantized(model, layers, notes, sum(planned.errors.values()), planned.placements, heads)


def write(
    network: Network,
    statistics: Statistics,
    scheme: Scheme,
    planned: Plan,
    corrections: Corrections,
    options: PlanOptions,
    kept_tensors: Collection[str] = (),
) -> tuple[onnx.ModelProto, tuple[Head, ...]]:
    """The model for a given plan, and its last layers."""
    steps, tensors, placement, stem = network.steps, dict(statistics.tensors), planned.placement, planned.pixel_stem
    if not options.only_layers and scheme.static and scheme.cpu and scheme.cpu.reshapes:
        steps, placement = _shape_for_kernels(network, planned, tensors, scheme, scheme.cpu)
    qparams = ScalePlanner(steps, tensors, scheme).plan(placement) if scheme.static else {}
    transposed = channels_last(steps, placement.integer)
    if stem:
        qparams[operand(stem.node)] = stem.params
        transposed.add(operand(stem.node))
    writer = Writer(network.model, qparams, scheme, transposed)
    heads = find_heads(writer, steps, placement, fit(writer, steps, network.feeds, placement, corrections, stem))
    float_weights = {
        *options.excluded_nodes,
        *(str(node.name) for step in placement.float32_weights for node in step.nodes),
    }
    kept = {*kept_tensors, PIXELS, *(head.tensor for head in heads)}
    return finish_model(writer, float_weights, kept, tidy=not options.only_layers), heads


def _shape_for_kernels(
    network: Network, planned: Plan, tensors: dict[str, TensorStatistics], scheme: Scheme, cpu: Cpu
) -> tuple[list[Step], Placement]:
    """Pads channels and widens stems, as the kernels want them. Both are exact, and depend on the placement.

    A stem is a dense convolution with fewer than four input channels, as a first layer is.
    The statistics in `tensors` are padded alike. The graph changes, so the steps and their placement are found anew.
    """
    model, placement = network.model, planned.placement
    before = probe.smooth_results(model, network.probes)
    convolutions = {
        step.node: step for step in network.steps if step in placement.integer and step.kind is Kind.LAYER_TO_INTEGERS
    }
    stems = [
        node
        for node, step in convolutions.items()
        if (conv := Conv.of(node)) and is_stem(conv) and cpu.may_be_direct(4, conv.window.taps)
        if rewrite_pays(step, cpu) and not (planned.pixel_stem and planned.pixel_stem.node is node)
    ]
    layouts = pad_channels(model.graph, convolutions.__contains__, cpu) if planned.pads_channels else {}
    for value, layout in layouts.items():
        if (name := str(value.name)) in tensors:
            tensors[name] = tensors[name].padded(layout)
    added = [node for conv in map(Conv.of, stems) if conv and is_stem(conv) for node in widen_stem(conv)]
    retrace(model, network.probes)
    if fault := probe.first_difference(before, probe.smooth_results(model, network.probes), TOLERANCE):
        raise CheckFailed(f"with its channels padded, {fault}")

    steps, fitted = steps_for(model.graph, scheme), {step.node for step in network.steps if step.layer}
    for step in steps:
        if step.layer and step.node not in fitted:
            step.leave_in_float()

    def again(chosen: Collection[Step], more: Collection[ir.Node] = ()) -> frozenset[Step]:
        nodes = {*(step.node for step in chosen), *more}
        return frozenset(step for step in steps if step.node in nodes)

    integer, channelwise = again(placement.integer, added), again(placement.channelwise)
    return steps, replace(
        placement, integer=integer, channelwise=channelwise, float32_weights=again(placement.float32_weights)
    )


def _describe(errors: dict[Step, float], integer: Collection[Step]) -> tuple[Layer, ...]:
    """One entry for each of the float file's nodes, though a rewrite may have split it into several steps."""
    total, parts = max(sum(errors.values()), 1e-30), dict[str, list[Step]]()
    for step in errors:
        parts.setdefault(_own_name(step.node), []).append(step)
    return tuple(
        Layer(
            name=name,
            op=steps[0].node.op_type,
            quantized=all(step in integer for step in steps),
            loss=sum(errors[step] for step in steps) / total,
        )
        for name, steps in parts.items()
    )


def _own_name(node: ir.Node) -> str:
    """A node that a rewrite made has the name of the one that it came from, followed by its own operator."""
    return max((name for name in origins(node) if str(node.name).startswith(name)), key=len, default=min(origins(node)))


def _without_integer_form(network: Network, scheme: Scheme, planned: Plan) -> list[str]:
    """A sentence on the operators that had no choice. The tail behind the last layers is float by design."""
    live = activations(network.model)
    counts = Counter(
        "Gelu" if step.gelu else step.node.op_type
        for step in network.steps
        if step.kind is Kind.FLOAT and step.node.op_type not in _MOVING
        if not (planned.pixel_stem and step.node in planned.pixel_stem.before)
        if not (scheme.target.fuses_activations and step.node.op_type in (*SIGMOIDS, "LeakyRelu"))
        if any(value in live and is_float(value) for value in step.reads)
        if not step.last or _has_large_weights(step.node)
    )
    listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
    return [f"Octavo has no integer form for these operators, so they run in float: {listed}."] if counts else []


def _has_large_weights(node: ir.Node) -> bool:
    return any(np.size(np.asarray(constant(node, index))) >= FEWEST for index in weight_axes(node))
