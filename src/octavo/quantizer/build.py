"""From a float network and its statistics to a quantized model: plan, shape the layers for the kernels, fit, finish."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import onnx
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph import probe
from octavo.graph.exact import retrace
from octavo.graph.exact.channels import find_chains, pad_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.stem import is_stem, widen_stem
from octavo.graph.exact.trace import is_float
from octavo.graph.passes import TOLERANCE
from octavo.graph.walk import activations
from octavo.measure.layers import Layer
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics
from octavo.quantizer.emit.finish import finish_model
from octavo.quantizer.emit.weights import weight_axes
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.fitting.fit import fit
from octavo.quantizer.form import FileForm
from octavo.quantizer.network import Network
from octavo.quantizer.planning.placement import Placement, Placer
from octavo.quantizer.planning.scales import ScalePlanner
from octavo.quantizer.planning.sensitivity import Sensitivity
from octavo.quantizer.quantized import Quantized
from octavo.quantizer.steps import Kind, Step, between_integers, find_steps
from octavo.quantizer.verify import CheckFailed
from octavo.tasks import task_type

UNROUNDED_SHARE = 0.015  # of all weights: in float regions, the most sensitive for their size stay float32
# These copy or rearrange values, and cost little in any type, so the user isn't told of them.
_MOVING = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Concat", "Split", "Slice", "Gather"}


def build(
    network: Network,
    statistics: Statistics,
    spec: Spec,
    untouched: Collection[str],
    kept_tensors: Collection[str] = (),
    *,
    only_layers: bool = False,
) -> Quantized:
    """Uses up the network. The nodes named in `untouched` stay as they are, and `kept_tensors` keep their names.

    With `only_layers`, no layer is reshaped, and what lies between the layers runs in float.
    """
    form, steps = FileForm.of(spec.quant), network.steps
    for step in steps:
        # Calibration keeps no statistics of a tensor that holds infinities, or whose size depends on the image.
        if any(value.name not in statistics.tensors for value in step.calibrated):
            step.leave_in_float()
    pinned = {step for step in steps if step.node.name in untouched or not step.origins.isdisjoint(untouched)}
    candidates = frozenset(
        step for step in steps if step.kind is not Kind.FLOAT and step not in pinned and (step.layer or not only_layers)
    )
    sensitivity = Sensitivity.of(ScalePlanner(steps, statistics.tensors, form), candidates)

    if form.dynamic:
        placement = Placement(frozenset(step for step in candidates if step.kind is Kind.LINEAR))
    elif not form.static:
        placement = Placement()
    elif form.target.cpu is None:
        placement = Placement(candidates)
    else:
        placer = Placer(steps, candidates, sensitivity, find_chains(network.model.graph), form.target.cpu)
        placement = placer.choose(task_type(spec.task).error_trade).placement
    unrounded = _worth_keeping([step for step in steps if step not in pinned], placement.integer, sensitivity)
    placement = replace(placement, untouched=frozenset({*pinned, *unrounded}))

    errors = sensitivity.by_layer(steps, placement.integer, placement.channelwise, placement.untouched)
    notes = (*network.notes, *(_without_integer_form(network) if form.static else ()))
    model = write(network, statistics, form, placement, untouched, kept_tensors, reshape=not only_layers)
    return Quantized(model, _describe(errors, placement.integer), notes, sum(errors.values()))


def write(
    network: Network,
    statistics: Statistics,
    form: FileForm,
    placement: Placement,
    untouched: Collection[str] = (),
    kept_tensors: Collection[str] = (),
    *,
    reshape: bool = True,
) -> onnx.ModelProto:
    """The model for a given placement."""
    steps, tensors = network.steps, dict(statistics.tensors)
    if reshape and form.static and form.target.cpu:
        steps, placement = _shape_for_kernels(network, placement, tensors, form.target.cpu.block)
    qparams = ScalePlanner(steps, tensors, form).plan(placement.integer, placement.channelwise) if form.static else {}
    writer = Writer(network.model, qparams, form, between_integers(steps, placement.integer))
    fit(writer, steps, network.feeds, placement)
    float_weights = {*untouched, *(str(node.name) for step in placement.untouched for node in step.nodes)}
    return finish_model(writer, float_weights, kept_tensors, tidy_transposes=reshape)


def _shape_for_kernels(
    network: Network, placement: Placement, tensors: dict[str, TensorStatistics], block: int
) -> tuple[list[Step], Placement]:
    """Pads channels and widens stems, as the kernels want them. Both are exact, and depend on the placement.

    The statistics in `tensors` are padded alike. The graph changes, so the steps and their placement are found anew.
    """
    model = network.model
    before = probe.smooth_results(model, network.probes)
    convolutions = [step.node for step in network.steps if step in placement.integer and step.kind is Kind.CONV]
    for value, layout in pad_channels(model.graph, lambda node: node in convolutions, block).items():
        if (name := str(value.name)) in tensors:
            tensors[name] = tensors[name].padded(layout)
    added = [node for conv in map(Conv.of, convolutions) if conv and is_stem(conv) for node in widen_stem(conv)]
    retrace(model, network.probes)
    if fault := probe.first_difference(before, probe.smooth_results(model, network.probes), TOLERANCE):
        raise CheckFailed(f"with its channels padded, {fault}")
    steps, fitted = find_steps(model.graph), {step.node for step in network.steps if step.layer}
    for step in steps:
        if step.layer and step.node not in fitted:
            step.leave_in_float()

    def again(chosen: Collection[Step], more: Collection[ir.Node] = ()) -> frozenset[Step]:
        nodes = {*(step.node for step in chosen), *more}
        return frozenset(step for step in steps if step.node in nodes)

    return steps, Placement(again(placement.integer, added), again(placement.channelwise), again(placement.untouched))


def _worth_keeping(steps: list[Step], integer: Collection[Step], sensitivity: Sensitivity) -> set[Step]:
    """The float layers whose weights stay float32: those that save the most error for each byte."""
    sizes = {step: step.layer.matrix.size for step in steps if step.layer}
    room, kept = UNROUNDED_SHARE * sum(sizes.values()), set()
    for step in sorted(sizes, key=lambda step: -sensitivity.weights[step] / sizes[step]):
        if step not in integer and sizes[step] <= room:
            room -= sizes[step]
            kept.add(step)
    return kept


def _describe(errors: dict[Step, float], integer: Collection[Step]) -> tuple[Layer, ...]:
    total = max(sum(errors.values()), 1e-30)
    return tuple(
        Layer(name=str(step.node.name), op=step.node.op_type, quantized=step in integer, loss=error / total)
        for step, error in errors.items()
    )


def _without_integer_form(network: Network) -> list[str]:
    """A sentence on the operators that had no choice. The tail behind the last layers is float by design."""
    live = activations(network.model)
    counts = Counter(
        step.node.op_type
        for step in network.steps
        if step.kind is Kind.FLOAT and step.node.op_type not in _MOVING
        if any(value in live and is_float(value) for value in step.reads)
        if not step.last or weight_axes(step.node)
    )
    listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
    return [f"Octavo has no integer form for these operators, so they run in float: {listed}."] if counts else []
