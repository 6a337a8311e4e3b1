"""Where to part a layer's channels into groups of like range, by the error that it is predicted to save.

Around a swish, a tensor's channels share a zero point, and their scales differ by a factor of 255 at most. Narrow
channels lie on both sides of zero there, while wide ones are nearly all positive. Apart, each kind gets its own.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from octavo.graph.exact.edit import Array
from octavo.graph.exact.parts import Block, find_blocks, part_channels
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.steps import Kind, can_be_channelwise
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.ratios import ChannelRanges, least_error_by_ends
from octavo.quantizer.planning.scales import ScalePlanner

WORTH_A_GROUP = 0.02  # of the model's whole error; one more group must save this much
MOST_GROUPS = 4
FEWEST_CHANNELS = 2  # in a group
MOST_CUTS = 8  # the places that are tried


def part_by_range(network: Network, statistics: Statistics) -> tuple[Network, Statistics]:
    """Changes the network's graph in place. The statistics are parted alike, so nothing is calibrated again."""
    model, scheme, tensors = network.model, network.scheme, statistics.tensors
    if not (blocks := find_blocks(model.graph)):
        return network, statistics
    integer = frozenset(
        step
        for step in network.steps
        if step.kind is not Kind.FLOAT and all(value.name in tensors for value in step.calibrated)
    )
    planner = ScalePlanner(network.steps, tensors, scheme)
    swishes = frozenset(step for step in integer if can_be_channelwise(step, at_any_size=True))
    params, channelwise = planner.plan(Placement(integer, swishes)), {step.output for step in swishes}
    price = WORTH_A_GROUP * math.fsum(planner.error(value, each.scales) for value, each in params.items())
    groups: dict[Block, list[Array]] = {}
    for block in blocks:
        values = block.around_swish
        if values[1] in channelwise and sum(planner.error(value, params[value].scales) for value in values) > price:
            found = group_channels([planner.ranges_of(value, one_zero=True) for value in values], price)
            groups |= {block: found} if len(found) > 1 else {}
    if not groups:
        return network, statistics

    network, origins = network.edited("with its channels parted", lambda graph: part_channels(graph, groups))
    parted = {str(v.name): tensors[old.name].only(old.channels) for v, old in origins.items() if old.name in tensors}
    return network, Statistics({**tensors, **parted})


def group_channels(tensors: Sequence[ChannelRanges], price: float) -> list[Array]:
    """Sorts the channels of these tensors by range, and cuts wherever that saves more error than `price`."""
    order = np.argsort(tensors[-1].widths, kind="stable")
    count = len(order)

    @cache
    def error(start: int, end: int) -> float:
        parts = [tensor.only(order[start:end]) for tensor in tensors]
        ratios = least_error_by_ends(parts, lambda _: 0)
        return sum(part.error(ratios) for part in parts)

    def cost(cuts: Sequence[int]) -> float:
        spans = list(pairwise([0, *cuts, count]))
        if len(spans) > 1 and any(end - start < FEWEST_CHANNELS for start, end in spans):
            return math.inf
        return sum(error(*span) for span in spans) + price * len(cuts)

    places, cuts = sorted({count * index // MOST_CUTS for index in range(1, MOST_CUTS)}), list[int]()
    for _ in range(MOST_GROUPS - 1):
        cuts = min([cuts, *(sorted([*cuts, place]) for place in places)], key=cost)
    return np.split(order, cuts)
