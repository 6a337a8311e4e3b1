"""One streaming pass over the images for ranges, and a short one backwards for sensitivity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Quant, TaskName
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.graph import metadata
from octavo.graph.exact.edit import Array, only_user
from octavo.graph.exact.trace import dims, is_float, session
from octavo.quantizer.budget import hold_out
from octavo.quantizer.calibration import ranges
from octavo.quantizer.calibration.gradients import Backward
from octavo.quantizer.calibration.objective import directions
from octavo.quantizer.calibration.statistics import Statistics, TensorStatistics, histogram, occupied
from octavo.quantizer.feeds import in_parallel
from octavo.quantizer.layers import channel_axis, channels
from octavo.quantizer.network import Network
from octavo.quantizer.steps import Kind, Step

BACKWARD_IMAGES = (8, 32)  # fewest and most
BACKWARD_WORK = 2e11  # multiply-adds that the backward passes may take between those limits
WORK_AN_ACTIVATION = 300
IMAGES_A_TASK = 8


def calibrate(model: Path, images: Sequence[Array], quant: Quant) -> Statistics:
    """`model` is a prepared float file, and each image one whole input of it."""
    if quant.mode == "fp16" or (quant.engine == "onnxruntime" and quant.mode != "static"):
        return Statistics()
    if quant.engine == "onnxruntime":
        from octavo.quantizer import stock

        return Statistics(ranges=stock.calibrate(model, images, quant))
    described = metadata.read(model)
    with threadpool_limits(1):
        network = Network.load(model, images, quant)
        if quant.max_error is not None:
            network = replace(network, feeds=replace(network.feeds, chosen=hold_out(len(images))[0]))
        summaries = _summarize(network)
        gains = _gains(network, described.task if described else None, list(summaries))
    return Statistics({str(value.name): summary.finish(gains[value]) for value, summary in summaries.items()})


@dataclass
class _Summary:
    low: Array
    high: Array
    total: Array
    squares: Array
    size: int
    counts: Array

    @classmethod
    def of(cls, x: Array, axis: int) -> "_Summary":
        rows = _by_channel(x, axis)
        sums = rows.sum(axis=1).astype(np.float64), np.einsum("cp,cp->c", rows, rows).astype(np.float64)
        return cls(rows.min(axis=1), rows.max(axis=1), *sums, rows.shape[1], histogram(x))

    def add(self, other: "_Summary") -> None:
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


def _by_channel(x: Array, axis: int) -> Array:
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)


def _rectified_addends(steps: list[Step]) -> dict[ir.Value, ir.Value]:
    """Tensors that nothing reads but a sum under a ReLU, each with what is added to it."""
    pairs = [step.operands for step in steps if step.kind is Kind.ADD and step.bounds[0] == 0]
    return {a: b for pair in pairs for a, b in (pair, pair[::-1]) if only_user(a) and dims(a) == dims(b)}


def _summarize(network: Network) -> dict[ir.Value, _Summary]:
    steps, feeds = network.steps, network.feeds
    touched = (v for step in steps if step.kind is not Kind.FLOAT or step.layer for v in (*step.reads, *step.outputs))
    axes = {value: channel_axis(value) for value in touched if is_float(value)}
    names = [str(value.name) for value in axes]
    runner, addends = session(ir.to_proto(network.model), names), _rectified_addends(steps)

    def merge(into: dict[ir.Value, _Summary], value: ir.Value, summary: _Summary) -> None:
        if value in into:
            into[value].add(summary)
        else:
            into[value] = summary

    def work(first: int) -> dict[ir.Value, _Summary]:
        found: dict[ir.Value, _Summary] = {}
        for index in range(first, min(first + IMAGES_A_TASK, len(feeds))):
            tensors = dict(zip(axes, runner.run(names, feeds[index]), strict=False))
            for value, x in tensors.items():
                summary = _Summary.of(
                    ranges.under_relu(x, tensors[addends[value]]) if value in addends else x, axes[value]
                )
                if not (np.isfinite(summary.low).all() and np.isfinite(summary.high).all()):
                    raise OctavoError(
                        f'tensor "{value.name}" holds NaN or Inf on calibration image {feeds.describe(index)}. Check '
                        "the preprocessing (divide, mean, std) and the model's weights, or remove that image."
                    )
                merge(found, value, summary)
        return found

    summaries: dict[ir.Value, _Summary] = {}
    starts = range(0, len(feeds), IMAGES_A_TASK)
    for found in track(in_parallel(work, starts), "Calibrating", len(starts)):
        for value, summary in found.items():
            merge(summaries, value, summary)
    return summaries


def _gains(network: Network, task: TaskName | None, values: list[ir.Value]) -> dict[ir.Value, Array]:
    graph = network.model.graph
    layers = [step.layer for step in network.steps if step.layer]
    work = sum((layer.matrix.size + WORK_AN_ACTIVATION * layer.bias.size) * layer.positions for layer in layers)
    feeds = network.feeds.at_most(int(np.clip(BACKWARD_WORK / max(work, 1), *BACKWARD_IMAGES)))
    everything = [*graph.inputs, *(value for node in graph for value in node.outputs if value.name)]
    names = [str(value.name) for value in everything]
    runner, backward = session(ir.to_proto(network.model), names, optimize=False), Backward(network.model)
    # Noise behind an activation's bound is discarded, so a bounded output takes the gradient from ahead of it.
    watched = {value: value for value in values}
    watched |= {step.output: step.unbounded_output for step in network.steps if step.output in watched}
    wanted: dict[ir.Value, list[ir.Value]] = {}
    for value, source in watched.items():
        wanted.setdefault(source, []).append(value)

    def one(index: int) -> dict[ir.Value, Array]:
        random = np.random.default_rng(index)
        tensors = dict(zip(everything, runner.run(names, feeds[index]), strict=True))
        found = {}
        with np.errstate(all="ignore"):
            for source, g in backward.run(tensors, directions(task, graph, tensors, random), random):
                for value in wanted.get(source, ()):
                    rows = _by_channel(g, channel_axis(value))
                    found[value] = np.einsum("cp,cp->c", rows, rows)
        return found

    gains = {value: np.zeros(channels(value)) for value in values}
    for found in track(in_parallel(one, range(len(feeds))), "Ranking layers", len(feeds)):
        for value, gain in found.items():
            gains[value] += np.where(np.isfinite(gain), gain, 0) / len(feeds)
    return gains
