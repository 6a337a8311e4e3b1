"""Carries a plan out: shapes the layers for the kernels, and gives every integer tensor its scales."""

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from octavo.graph import probe
from octavo.graph.exact import retrace
from octavo.graph.exact.channels import pad_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import operand
from octavo.graph.exact.stem import is_stem, widen_stem
from octavo.graph.passes import TOLERANCE
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics
from octavo.quantizer.network.costs import rewrite_pays
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.quantizer.network.rewritten import Network, steps_for
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.network.wide import add_conversions
from octavo.quantizer.planning.multiplications import spare_multiplications
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.plan import Plan, PlanOptions
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.targets.cpus import Cpu
from octavo.targets.formats import Format


def lay_out(network: Network, statistics: Statistics, planned: Plan, options: PlanOptions) -> QuantizedNetwork:
    """All but the weights, which fitting adds. Changes `network` in place."""
    scheme, stem, plain = network.scheme, planned.pixel_stem, options.only_layers
    steps, tensors, placement = network.steps, dict(statistics.tensors), planned.placement
    if not plain and scheme.static and scheme.cpu and scheme.cpu.reshapes:
        steps, placement = _shape_for_kernels(network, planned, tensors, scheme.cpu)
    formats: dict[ir.Value, Format] = {}
    if scheme.wide and placement.wide:
        converted = add_conversions(steps, placement.integer, placement.wide)
        steps, formats = converted.steps, dict.fromkeys(converted.wide_tensors, scheme.wide)
        placement = replace(placement, integer=placement.integer.union(converted.conversions))
        tensors |= {str(step.output.name): tensors[str(step.operands[0].name)] for step in converted.conversions}
    planner = ScalePlanner(steps, tensors, scheme, formats)
    if not scheme.cpu:
        placement = spare_multiplications(planner, placement)
    params = planner.plan(placement) if scheme.static else {}
    if stem:
        params[operand(stem.node)] = stem.params
    float32 = {*options.excluded_nodes, *(str(node.name) for step in placement.float32_weights for node in step.nodes)}
    return QuantizedNetwork(
        network.model, scheme, steps, placement.integer, params, {}, float32, stem, plain, network.dithers
    )


def _shape_for_kernels(
    network: Network, planned: Plan, tensors: dict[str, TensorStatistics], cpu: Cpu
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
        raise probe.CheckFailed(f"with its channels padded, {fault}")

    steps, fitted = steps_for(model.graph, network.scheme), {step.node for step in network.steps if step.layer}
    for step in steps:
        if step.layer and step.node not in fitted:
            step.leave_in_float()

    def again(chosen: Collection[Step], more: Collection[ir.Node] = ()) -> frozenset[Step]:
        nodes = {*(step.node for step in chosen), *more}
        return frozenset(step for step in steps if step.node in nodes)

    integer, channelwise = again(placement.integer, added), again(placement.channelwise)
    float32 = again(placement.float32_weights)
    return steps, replace(placement, integer=integer, channelwise=channelwise, float32_weights=float32)
