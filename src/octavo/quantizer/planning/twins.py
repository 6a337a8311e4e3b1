"""Gives the most sensitive channels a twin, where the network has channels that nothing reads.

One twin is rounded a quarter of a step up, and the other a quarter down. Their mean then has one more bit.
"""

from dataclasses import replace

import numpy as np

from octavo.graph.exact.channels import find_chains
from octavo.graph.exact.twins import twin_channels, unread_channels
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.network.rewritten import Network

DITHER = 0.25  # of a step


def twin_sensitive_channels(network: Network, statistics: Statistics) -> tuple[Network, Statistics]:
    """Changes the network's graph in place, and the statistics alike."""
    tensors, chains, orders = dict(statistics.tensors), find_chains(network.model.graph), {}
    for first, unread in unread_channels(network.model.graph).items():
        seen = [tensors[str(value.name)] for value in chains[first].values if value.name in tensors]
        # A range holds zero, also for a channel that never comes near it.
        noises = (each.gain * (each.high.clip(min=0) - each.low.clip(max=0)) ** 2 for each in seen)
        errors = sum(noises, np.zeros(chains[first].channels))
        errors[unread] = 0
        if len(worst := np.argsort(-errors, kind="stable")[: min(len(unread), np.count_nonzero(errors))]):
            orders[first] = np.arange(len(errors))
            orders[first][unread[: len(worst)]] = worst
    if not orders:
        return network, statistics
    network, layouts = network.edited("with twin channels", lambda graph: twin_channels(graph, orders))
    dithers = {}
    for value, order in layouts.items():
        copies = np.bincount(order)[order]
        dithers[value] = DITHER * (copies - 1) * np.where(order == np.arange(len(order)), 1, -1)
        if (name := str(value.name)) in tensors:
            moved = tensors[name].padded(order)
            tensors[name] = replace(moved, gain=moved.gain / copies**2)
    return replace(network, dithers=dithers), Statistics(tensors)
