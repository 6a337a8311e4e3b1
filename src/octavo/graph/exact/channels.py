"""Pads channels with zeros to the kernels' multiples, through whole chains of layers.

A chain is the set of tensors that must have the same channels: those joined by activations, depthwise convolutions,
pools and residual adds. Dense convolutions make its channels and read them, so their weights take up the change.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import POINTWISE, Array, attribute, constant, operand, set_constant, variables
from octavo.graph.exact.trace import dims
from octavo.targets.cpus import AVX2, Cpu, round_up

CHANNELWISE = POINTWISE | {"Add", "Sub", "Mul", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Flatten"}
ADDED = -1  # in a layout, a channel that the original tensor lacks


@dataclass(eq=False)
class Chain:
    values: list[ir.Value]
    parts: list["Chain"] = field(default_factory=list)  # where a Concat makes it, the chains that it joins
    fixed: bool = False

    @property
    def channels(self) -> int:
        return dims(self.values[0])[1]


def find_chains(graph: ir.Graph) -> dict[ir.Value, Chain]:
    """Each tensor's chain, for the chains that can be padded."""
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    sets, fixed, concats = DisjointSet(values), {*graph.inputs, *graph.outputs}, []
    for node in graph:
        sources, conv = variables(node), Conv.of(node)
        if (conv and conv.depthwise) or _is_channelwise(node):
            for source in sources:
                sets.merge(source, node.outputs[0])
        elif _joins_channels(node):
            concats.append(node)
        elif _matrix_axis(node) is not None:
            fixed.update(node.outputs)
        elif not (conv and conv.dense):
            fixed.update(sources, node.outputs)
    fixed.update(value for value in values if any(user.graph is not graph for user in value.consumers()))
    by_root: dict[ir.Value, Chain] = {}
    for value in values:
        chain = by_root.setdefault(sets[value], Chain([]))
        chain.values.append(value)
        chain.fixed |= value in fixed
    chains = {value: by_root[sets[value]] for value in values}
    for concat in concats:
        chain = chains[concat.outputs[0]]
        makers = [v for v in chain.values if (p := v.producer()) in concats or ((c := Conv.of(p)) and c.dense)]
        chain.fixed |= len(makers) > 1
        chain.parts += [chains[value] for value in variables(concat)]
    pending = [chain for chain in by_root.values() if chain.fixed]
    while pending:
        for part in pending.pop().parts:
            if not part.fixed:
                part.fixed = True
                pending.append(part)
    return {value: chain for value, chain in chains.items() if not chain.fixed}


def pad_channels(graph: ir.Graph, integer: Callable[[ir.Node], bool], cpu: Cpu = AVX2) -> dict[ir.Value, Array]:
    """Returns each padded tensor's layout: for every channel, its index before, or ADDED."""
    chains = find_chains(graph)
    widths = {chain: _width(chain, integer, cpu) for chain in chains.values() if not chain.parts}

    def width(chain: Chain) -> int:
        return sum(map(width, chain.parts)) or widths.get(chain, chain.channels)

    for chain in dict.fromkeys(chains.values()):
        if chain.parts and _has_integer_depthwise(chain, integer) and width(chain) % cpu.depthwise_multiple:
            widths |= {part: round_up(widths[part], cpu.depthwise_multiple) for part in chain.parts if part in widths}
    orders = {
        chain: np.pad(np.arange(chain.channels), (0, count - chain.channels), constant_values=ADDED)
        for chain, count in widths.items()
    }
    return rearrange_channels(graph, chains, orders)


def rearrange_channels(
    graph: ir.Graph, chains: Mapping[ir.Value, Chain], orders: Mapping[Chain, Array]
) -> dict[ir.Value, Array]:
    """Gives some chains that no Concat makes another layout. Returns that of each tensor that changes."""

    def layout(chain: Chain) -> Array:
        if not chain.parts:
            return orders.get(chain, np.arange(chain.channels))
        starts = np.cumsum([0, *(part.channels for part in chain.parts)])
        parts = map(layout, chain.parts)
        return np.concatenate([np.where(o == ADDED, o, o + start) for o, start in zip(parts, starts, strict=False)])

    layouts = {value: layout(chain) for value, chain in chains.items()}
    layouts = {v: order for v, order in layouts.items() if not np.array_equal(order, np.arange(chains[v].channels))}
    for node in graph:
        if conv := Conv.of(node):
            rows, columns = layouts.get(node.outputs[0]), layouts.get(operand(node)) if conv.dense else None
            if rows is not None or columns is not None:
                weight = in_layout(in_layout(conv.weight, rows), columns, axis=1)
                conv.update(weight, in_layout(conv.bias, rows), 1 if conv.dense else len(weight))
        elif (axis := _matrix_axis(node)) is not None and operand(node) in layouts:
            set_constant(node, 1, in_layout(np.asarray(constant(node, 1)), layouts[operand(node)], axis))
    return layouts


def in_layout(content: Array, layout: Array | None, axis: int = 0) -> Array:
    """An array with one entry a channel, in the padded layout, with zeros for the added channels."""
    if layout is None:
        return content
    return np.take(np.insert(content, content.shape[axis], 0, axis=axis), layout, axis=axis)


def _width(chain: Chain, integer: Callable[[ir.Node], bool], cpu: Cpu) -> int:
    if _has_integer_depthwise(chain, integer):
        return round_up(chain.channels, cpu.depthwise_multiple)
    makers = [conv for value in chain.values if (conv := Conv.of(value.producer())) and integer(conv.node)]
    if any(cpu.may_be_direct(conv.weight.shape[1], conv.window.taps) for conv in makers):
        return cpu.direct_outputs(chain.channels)
    return chain.channels if chain.channels < 8 else round_up(chain.channels, cpu.block)


def _has_integer_depthwise(chain: Chain, integer: Callable[[ir.Node], bool]) -> bool:
    return any((conv := Conv.of(value.producer())) and conv.depthwise and integer(conv.node) for value in chain.values)


def _is_channelwise(node: ir.Node) -> bool:
    if node.op_type not in CHANNELWISE or len(node.outputs) != 1 or len(shape := dims(node.outputs[0])) not in (2, 4):
        return False
    constants = [c for index in range(len(node.inputs)) if (c := constant(node, index)) is not None]
    if node.op_type == "Resize":
        scales = constant(node, 2)
        if scales is None or scales.size != 4:
            return False
    elif any(c.size != 1 for c in constants):
        return False
    ranks = {len(dims(value)) for value in variables(node)}
    same_rank = ranks == {len(shape)} or node.op_type == "Flatten"
    return bool(ranks) and same_rank and all(dims(value)[:2] == shape[:2] for value in variables(node))


def _joins_channels(node: ir.Node) -> bool:
    if node.op_type != "Concat" or len(dims(node.outputs[0])) != 4:
        return False
    return bool(attribute(node, "axis") % 4 == 1) and len(variables(node)) == len(node.inputs)


def _matrix_axis(node: ir.Node) -> int | None:
    """For a Gemm with constant weights, the axis of the weights that meets the input's channels."""
    if node.op_type != "Gemm" or attribute(node, "transA", 0) or variables(node) != [node.inputs[0]]:
        return None
    return int(attribute(node, "transB", 0))
