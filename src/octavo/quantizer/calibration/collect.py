"""Calibration: one streaming pass over the samples for ranges, and a short one backwards for gains."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.parallel import in_parallel
from octavo.core.progress import track
from octavo.graph.exact.edit import Array, only_user
from octavo.graph.exact.trace import Feed, dims, is_float, session
from octavo.graph.probe import REFUSALS
from octavo.quantizer.calibration import ranges
from octavo.quantizer.calibration.gains import measure_gains
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics, histogram, occupied
from octavo.quantizer.network.feeds import Feeds, hold_out
from octavo.quantizer.network.layers import by_channel, channel_axis, channels
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Step
from octavo.runtimes.ort.errors import reason

logger = logging.getLogger(__name__)

SAMPLES_A_TASK = 8
ENOUGH_VALUES = 1 << 20  # of one tensor over all samples, for its variances and the bulk of its histogram
FEWEST_POSITIONS = 8  # of each channel in each sample

# Earlier statistics of one model on the same samples, by the hash of the rewritten graph, with what was measured.
Shared = dict[str, tuple[set[tuple[str | None, ...]], Statistics]]


def calibrate(model: Path, samples: Sequence[Feed], spec: Spec, shared: Shared | None = None) -> Statistics:
    """The statistics of each tensor that could be quantized. Whatever has none stays in float.

    Targets that are given one `shared` measure once, if they rewrite the graph alike and need no further tensors.
    """
    feeds = Feeds.of(samples)
    if spec.quant.max_error is not None:
        feeds = feeds.only(hold_out(len(feeds))[0])
    try:
        with threadpool_limits(1):
            network = Network.load(model, feeds, Scheme.of(spec.quant))
            if shared is not None:
                graph, needed = _needs(network)
                if graph in shared and needed <= shared[graph][0]:
                    names, known = {need[0] for need in needed}, shared[graph][1].tensors
                    return Statistics({name: tensor for name, tensor in known.items() if name in names})
            summaries = _summarize(network)
            gains = measure_gains(network, spec, list(summaries))
    except REFUSALS as error:
        logger.warning("ONNX Runtime refuses to show this model's tensors, so none is calibrated: %s.", reason(error))
        return Statistics()
    found = Statistics({str(value.name): summary.finish(gains[value]) for value, summary in summaries.items()})
    if shared is not None:
        shared[graph] = needed, found
    return found


def _needs(network: Network) -> tuple[str, set[tuple[str | None, ...]]]:
    """The graph's hash, and for each tensor to measure: its name, its addend under a ReLU, and its gain's source."""
    addends = {value: other.name for value, other in _rectified_addends(network.steps).items()}
    steps = [step for step in network.steps if step.calibrated]
    sources = {step.output: step.unbounded_output.name for step in steps}
    values = {value for step in steps for value in step.calibrated}
    graph = hashlib.sha256(ir.to_proto(network.model).SerializeToString()).hexdigest()
    return graph, {(value.name, addends.get(value), sources.get(value, value.name)) for value in values}


@dataclass
class _Summary:
    """Running totals of one tensor: for each channel, and as one histogram."""

    low: Array
    high: Array
    total: Array
    squares: Array
    size: int
    counts: Array

    @classmethod
    def of(cls, x: Array, axis: int, turn: int, samples: int) -> Self | None:
        """None where the values are too large for any scale, as a pad or a mask of minus infinity is.

        The extremes come from every value. The rest comes from every so many, starting at another place on each `turn`.
        """
        rows = by_channel(x, axis)
        low, high = rows.min(axis=1), rows.max(axis=1)
        stride = min(x.size * samples // ENOUGH_VALUES, rows.shape[1] // FEWEST_POSITIONS) | 1
        some = np.ascontiguousarray(rows[:, turn % stride :: stride])
        with np.errstate(all="ignore"):
            total, squares = some.sum(axis=1).astype(np.float64), np.einsum("cp,cp->c", some, some).astype(np.float64)
            if not np.isfinite(squares + low * low + high * high).all():
                return None
        if stride == 1:
            return cls(low, high, total, squares, some.shape[1], histogram(some))
        # Clipping is decided by the rare values of the tails, so the channels that reach furthest are counted in full.
        furthest, few = np.zeros(len(rows), bool), math.ceil(len(rows) / stride / 2)
        furthest[np.argsort(low, kind="stable")[:few]] = furthest[np.argsort(-high, kind="stable")[:few]] = True
        counts = histogram(rows[furthest]) + stride * histogram(some[~furthest])
        return cls(low, high, total, squares, some.shape[1], counts)

    def add(self, other: Self) -> None:
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.total += other.total
        self.squares += other.squares
        self.size += other.size
        self.counts += other.counts

    def finish(self, gain: Array) -> TensorStatistics:
        variance = np.maximum(self.squares / self.size - (self.total / self.size) ** 2, 0)
        values, counts = occupied(self.counts)
        values[0], values[-1] = self.low.min(), self.high.max()
        return TensorStatistics(self.low, self.high, variance, gain, values, counts)


Summaries = dict[ir.Value, _Summary | None]  # None marks a tensor that some sample showed to be unfit for integers


def _merge(into: Summaries, value: ir.Value, summary: _Summary | None) -> None:
    if value not in into or summary is None:
        into[value] = summary
    elif (earlier := into[value]) is not None:
        earlier.add(summary)


def _summarize(network: Network) -> dict[ir.Value, _Summary]:
    feeds, addends = network.feeds, _rectified_addends(network.steps)
    axes = {value: channel_axis(value) for step in network.steps for value in step.calibrated}
    outputs = [value for value in network.model.graph.outputs if is_float(value)]
    watched = list(dict.fromkeys([*axes, *outputs]))
    names = [str(value.name) for value in watched]
    runner = session(ir.to_proto(network.model), names)

    def work(first: int) -> Summaries:
        found: Summaries = {}
        for index in range(first, min(first + SAMPLES_A_TASK, len(feeds))):
            feed = feeds[index]
            tensors = dict(zip(watched, runner.run(names, feed), strict=False))
            as_traced = all(x.shape == network.probes[0][name].shape for name, x in feed.items())
            if any(_is_broken(tensors[value]) for value in outputs):
                first_broken = next(value for value, x in tensors.items() if _is_broken(x))
                raise OctavoError(
                    f'tensor "{first_broken.name}" holds NaN or Inf on calibration image {feeds.describe(index)}. '
                    "Check the preprocessing (divide, mean, std) and the model's weights, or remove that image."
                )
            for value, axis in axes.items():
                x = tensors[value]
                if value in addends and x.shape == tensors[addends[value]].shape:
                    x = ranges.under_relu(x, tensors[addends[value]])
                # A size may follow the feed's own, but not its content.
                steady = x.shape == dims(value) if as_traced else x.shape[axis : axis + 1] == (channels(value),)
                _merge(found, value, _Summary.of(x, axis, index, len(feeds)) if steady and x.size else None)
        return found

    summaries: Summaries = {}
    starts = range(0, len(feeds), SAMPLES_A_TASK)
    for found in track(in_parallel(work, starts), "Calibrating", len(starts)):
        for value, summary in found.items():
            _merge(summaries, value, summary)
    return {value: summary for value, summary in summaries.items() if summary is not None}


def _is_broken(x: Array) -> bool:
    """NaN or plus infinity. Minus infinity is a sound log-probability, pad or mask."""
    return not x.max(initial=0) < np.inf


def _rectified_addends(steps: list[Step]) -> dict[ir.Value, ir.Value]:
    """Tensors that nothing reads but a sum under a ReLU, each with what is added to it."""
    sums = [step for step in steps if step.is_rectified_sum]
    pairs = [step.operands for step in sums if len(step.operands) == 2]  # a fused sum reads one addend in float
    return {a: b for pair in pairs for a, b in (pair, pair[::-1]) if only_user(a) and dims(a) == dims(b)}
