"""Parts a convolution's output channels into groups, which go apart through its swish and its depthwise layer.

Each group can then be quantized for its own range. The multiply-adds stay as they were. The groups join in a Concat,
and the layers after it take the channels in their new order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.channels import Chain, find_chains, rearrange_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import Array, insert, insert_copy, nodes_of, only_user, operand, replace, variables


@dataclass(frozen=True)
class Block:
    """A dense convolution, its swish, a depthwise convolution, and the ReLU or Clip of that if it has one."""

    nodes: tuple[ir.Node, ...]

    @property
    def around_swish(self) -> tuple[ir.Value, ir.Value]:
        return self.nodes[0].outputs[0], self.nodes[2].outputs[0]


@dataclass(frozen=True)
class Origin:
    """A tensor holds these `channels` of the one that had that `name` before."""

    name: str
    channels: Array


def find_blocks(graph: ir.Graph) -> list[Block]:
    """Those whose channels can be put in any order."""
    chains, blocks = find_chains(graph), dict[Chain, Block]()
    for gate in nodes_of(graph, "Sigmoid", "HardSigmoid"):
        x, product = operand(gate), only_user(gate.outputs[0], "Mul")
        if not product or set(x.consumers()) != {gate, product} or x not in chains or chains[x].parts:
            continue
        first, last = Conv.of(x.producer()), Conv.of(only_user(product.outputs[0]))
        if first and first.dense and last and last.depthwise:
            bound = only_user(last.node.outputs[0], "Relu", "Clip")
            ending = [bound] if bound and len(variables(bound)) == 1 else []
            blocks.setdefault(chains[x], Block((first.node, gate, product, last.node, *ending)))
    return list(blocks.values())


def part_channels(graph: ir.Graph, groups: Mapping[Block, Sequence[Array]]) -> dict[ir.Value, Origin]:
    """Each group lists its channels. Returns the origin of every tensor that is new, or has a new order."""
    chains = find_chains(graph)
    orders = {chains[block.around_swish[0]]: np.concatenate(each) for block, each in groups.items()}
    origins = {v: Origin(str(v.name), order) for v, order in rearrange_channels(graph, chains, orders).items()}
    for block, each in groups.items():
        ends, branches, last = np.cumsum([len(group) for group in each]), [], block.nodes[-1]
        for group, end in zip(each, ends, strict=True):
            copies = _branch(block, slice(end - len(group), end))
            origins |= {copy: Origin(str(value.name), group) for value, copy in copies.items()}
            branches.append(copies[last.outputs[0]])
        joined = insert(last, "Concat", branches, axis=1)
        origins[joined] = Origin(str(last.outputs[0].name), np.concatenate(each))
        replace(last.outputs[0], joined)
    return origins


def _branch(block: Block, channels: slice) -> dict[ir.Value, ir.Value]:
    """For each tensor of the block, its copy with only these channels."""
    copies: dict[ir.Value, ir.Value] = {}
    for node in block.nodes:
        inputs = [value and copies.get(value, value) for value in node.inputs]
        if conv := Conv.of(node):
            source, weight = copies.get(operand(node), operand(node)), conv.weight[channels]
            copy = conv.copy(node, source, weight, conv.bias[channels], 1 if conv.dense else len(weight))
        else:
            copy = insert_copy(node, inputs)
        copies[node.outputs[0]] = copy
    return copies
