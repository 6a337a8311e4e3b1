"""One feed at the other batch and sizes that a model admits, to check that a change holds there too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.graph import image_input, probe
from octavo.graph.walk import inputs

Variant = Callable[[probe.Arrays], probe.Arrays]
Axes = dict[str, dict[int, Any]]  # for each input, some of its axes, each with the name that the file gives it

# What the free sizes grow by: to even sides, to odd ones, and for networks that only take multiples of their stride.
GROWTHS = ((2, 6), (1, 3), (32, 64))
MOST_SIZES = 2
MOST_CHANNELS = 4  # a free axis this short holds an image's channels, which can't grow


def variants(model: ir.Model, feed: probe.Arrays) -> list[Variant]:
    """Functions that give a feed another batch, or another size. Each has been seen to run on this one."""
    batch_axes, size_axes = _free_axes(model, feed)
    if not batch_axes and not size_axes:
        return []
    run = probe.runner(model)

    def runs(variant: Variant) -> bool:
        try:
            run(variant(feed))
        except probe.RunError:
            return False
        return True

    batches: list[Variant] = [partial(_doubled, batch_axes)] if batch_axes else []
    sizes: list[Variant] = [partial(_grown, size_axes, growth) for growth in GROWTHS if size_axes]
    return [*filter(runs, batches), *list(filter(runs, sizes))[:MOST_SIZES]]


def with_variants(model: ir.Model, feed: probe.Arrays | None) -> list[probe.Arrays]:
    """The feed, and then each of its variants."""
    return [] if feed is None else [feed, *(variant(feed) for variant in variants(model, feed))]


def _free_axes(model: ir.Model, feed: probe.Arrays) -> tuple[Axes, Axes]:
    """The batch axes, which come first or share their name with one that does, and the other free axes."""
    free: Axes = {}
    for value in inputs(model):
        for axis, size in enumerate(image_input.sizes(value)):
            if size is None and value.shape is not None:
                symbol = getattr(value.shape[axis], "value", None)
                free.setdefault(str(value.name), {})[axis] = symbol or f"unnamed {axis}"
    batch_symbols = {axes[0] for axes in free.values() if 0 in axes}
    batch_axes: Axes = {}
    size_axes: Axes = {}
    for name, axes in free.items():
        for axis, symbol in axes.items():
            # Some exporters give every free axis one name, so an input has only one batch axis.
            if symbol in batch_symbols and name not in batch_axes:
                batch_axes[name] = {axis: symbol}
            elif feed[name].shape[axis] > MOST_CHANNELS:
                size_axes.setdefault(name, {})[axis] = symbol
    return batch_axes, size_axes


def _doubled(axes: Axes, feed: probe.Arrays) -> probe.Arrays:
    return {name: np.concatenate([x, x], axis=min(axes[name])) if name in axes else x for name, x in feed.items()}


def _grown(axes: Axes, growth: tuple[int, int], feed: probe.Arrays) -> probe.Arrays:
    """Mirrored at the far edges. Axes of one name grow alike, and the names take turns with the two amounts."""
    symbols = list(dict.fromkeys(symbol for named in axes.values() for symbol in named.values()))
    grown = dict(feed)
    for name, named in axes.items():
        more = [growth[symbols.index(named[axis]) % 2] if axis in named else 0 for axis in range(feed[name].ndim)]
        grown[name] = np.pad(feed[name], [(0, amount) for amount in more], mode="symmetric")
    return grown
