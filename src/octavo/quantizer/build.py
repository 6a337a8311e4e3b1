"""Our engine's path from a float network and its statistics to a quantized model."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.config.spec import Quant, Spec
from octavo.graph.exact import retrace
from octavo.graph.exact.channels import find_chains, pad_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.stem import is_stem, widen_stem
from octavo.graph.exact.transposes import join_split_transposes
from octavo.measure.layers import Layer
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.fitting.fit import fit
from octavo.quantizer.network import Network
from octavo.quantizer.planning.placement import Placer
from octavo.quantizer.planning.scales import Planner
from octavo.quantizer.planning.sensitivity import Sensitivity
from octavo.quantizer.steps import Kind, Placement, Step, between_integers, find_steps
from octavo.quantizer.style import Style

UNROUNDED_SHARE = 0.015  # of all weights: in float regions, the most sensitive for their size stay float32


@dataclass(frozen=True)
class Quantized:
    model: onnx.ModelProto
    layers: tuple[Layer, ...] = ()


def build(network: Network, statistics: Statistics, spec: Spec, pinned: Collection[Step]) -> Quantized:
    """Uses up the network. The `pinned` steps stay as they are."""
    quant, steps, graph = spec.quant, network.steps, network.model.graph
    style = Style.of(quant)
    candidates = frozenset(step for step in steps if step.kind is not Kind.FLOAT and step not in pinned)
    sensitivity = Sensitivity.of(Planner(steps, statistics.tensors, style), candidates)
    if quant.mode != "static":
        placement = Placement(frozenset(step for step in candidates if style.dynamic and step.kind is Kind.LINEAR))
    elif style.accelerator:
        placement = Placement(candidates)
    else:
        placement = Placer(steps, candidates, sensitivity, find_chains(graph), style.cpu).choose(spec.task).placement
    kept = _worth_keeping([step for step in steps if step not in pinned], placement.integer, sensitivity)
    placement = replace(placement, exact=frozenset({*pinned, *kept}))
    layers = _describe(sensitivity.by_layer(steps, placement), placement.integer)
    return Quantized(write(network, statistics, quant, placement), layers)


def write(network: Network, statistics: Statistics, quant: Quant, placement: Placement) -> onnx.ModelProto:
    """The model for a given placement: shaped for the integer kernels, fitted, and tidied."""
    style, steps, tensors = Style.of(quant), network.steps, dict(statistics.tensors)
    if not style.accelerator and quant.mode == "static":
        steps, placement = _shape_for_kernels(network, placement, tensors, style.cpu.block)
    grids = {} if style.dynamic else Planner(steps, tensors, style).grids(placement.integer, placement.channelwise)
    writer = Writer(network.model, grids, style, between_integers(steps, placement.integer))
    fit(writer, steps, network.feeds, placement.integer, placement.exact)
    return _finish(writer, network)


def _shape_for_kernels(
    network: Network, placement: Placement, tensors: dict[str, TensorStatistics], block: int
) -> tuple[list[Step], Placement]:
    """Pads channels and widens stems. `tensors` follows, and the steps and their placement are found anew."""
    graph = network.model.graph
    convolutions = [step.node for step in network.steps if step in placement.integer and step.kind is Kind.CONV]
    for value, layout in pad_channels(graph, set(convolutions).__contains__, block).items():
        if (name := str(value.name)) in tensors:
            tensors[name] = tensors[name].padded(layout)
    added = [node for conv in map(Conv.of, convolutions) if conv and is_stem(conv) for node in widen_stem(conv)]
    retrace(network.model, network.feeds[0])
    steps = find_steps(graph)

    def again(chosen: Collection[Step], more: Collection[ir.Node] = ()) -> frozenset[Step]:
        nodes = {*(step.node for step in chosen), *more}
        return frozenset(step for step in steps if step.node in nodes)

    return steps, Placement(again(placement.integer, added), again(placement.channelwise), again(placement.exact))


def _worth_keeping(steps: list[Step], integer: Collection[Step], sensitivity: Sensitivity) -> set[Step]:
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


def _finish(writer: Writer, network: Network) -> onnx.ModelProto:
    source = network.model
    for value in source.graph.outputs:
        writer.as_float(value)
    inputs, outputs = (
        [ir.serde.serialize_value(v) for v in ports] for ports in (source.graph.inputs, source.graph.outputs)
    )
    model = ir.from_proto(writer.model(inputs, outputs))
    traced = {value.name: value.meta for node in source.graph for value in node.outputs}
    for value in (value for node in model.graph for value in node.outputs):
        value.meta.update(traced.get(value.name, {}))
    join_split_transposes(model.graph)
    RemoveUnusedNodesPass()(model)
    _shorten_names(model.graph)
    model.metadata_props.update(source.metadata_props)
    model.doc_string, model.producer_name = source.doc_string, "octavo"
    proto: onnx.ModelProto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto


def _shorten_names(graph: ir.Graph) -> None:
    """Names would otherwise be a tenth of a small file. Inputs, outputs and layers keep theirs."""
    nested = {value.name for inner in graph.subgraphs() for node in inner for value in node.outputs}
    taken = nested | {value.name for value in (*graph.inputs, *graph.outputs)}
    values = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    values = [value for value in values if value.name and not value.is_graph_output()]
    names = [name for index in range(len(values) + len(taken)) if (name := f"_{index:x}") not in taken]
    ir.convenience.rename_values(values, names[: len(values)])
    for index, node in enumerate(graph):
        if not any(word in node.op_type for word in ("Conv", "Gemm", "MatMul")):
            node.name = f"_{index:x}"
