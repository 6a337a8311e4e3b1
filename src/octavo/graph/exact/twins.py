"""Reuses a channel that no layer reads as the twin of another. Their readers then take the mean of the two.

Weight decay leaves such channels in many small networks. The multiply-adds stay as they were.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.channels import Chain, find_chains, rearrange_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import Array

UNREAD = 1e-5  # of a layer's largest weight


def unread_channels(graph: ir.Graph) -> dict[ir.Value, Array]:
    """For the first tensor of each chain that has any."""
    chains, found = dict.fromkeys(find_chains(graph).values()), {}
    joined = {each for chain in chains if chain.parts for each in (chain, *chain.parts)}
    for chain in chains:
        multiplied = any(user.op_type == "Gemm" for value in chain.values for user in value.consumers())
        if chain not in joined and not multiplied and (readers := _readers(chain)):
            columns = [abs(conv.weight).max(axis=(0, 2, 3)) for conv in readers]
            if (unread := np.all([each <= UNREAD * each.max() for each in columns], axis=0)).any():
                found[chain.values[0]] = np.flatnonzero(unread)
    return found


def twin_channels(graph: ir.Graph, orders: Mapping[ir.Value, Array]) -> dict[ir.Value, Array]:
    """An order names the channel that each place gets. Returns that of every tensor that changes."""
    chains = find_chains(graph)
    layouts = rearrange_channels(graph, chains, {chains[value]: order for value, order in orders.items()})
    for value, order in orders.items():
        for conv in _readers(chains[value]):
            conv.update(conv.weight / np.bincount(order)[order, None, None], conv.bias)
    return layouts


def _readers(chain: Chain) -> list[Conv]:
    return [conv for value in chain.values for user in value.consumers() if (conv := Conv.of(user)) and conv.dense]
