"""Writes the graph step by step, fitting each layer to the inputs that the quantized layers before it really give.

A layer is fitted to give the float model's outputs from those inputs, so it also makes up for the errors before it.
"""

import math
from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from octavo.core.parallel import in_parallel
from octavo.core.progress import track
from octavo.core.scratch import scratch_folder
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import session
from octavo.quantizer.emit.kernels import Rounded, write_float_layer, write_integer_layer
from octavo.quantizer.emit.lowering import write_float, write_integer
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.feeds import Feeds
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.rounding import Moments
from octavo.quantizer.fitting.stream import ActivationStore, Stream
from octavo.quantizer.layers import WeightLayer
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.steps import Kind, Step

MOST_SAMPLES = 512  # bounds the disk space; ranges come from every sample
POSITIONS = 32768  # output positions that a layer is fitted on, over all samples
DEPTHWISE_POSITIONS = 6144  # it has few weights to fit, and many inputs to gather
TASK_BYTES = 32 << 20  # of inputs that one thread gathers at once


def fit(writer: Writer, steps: Sequence[Step], feeds: Feeds, placement: Placement) -> None:
    feeds, integer = feeds.at_most(MOST_SAMPLES), placement.integer
    layers = {step: step.layer for step in steps if step.layer and step not in placement.untouched}
    # In dynamic mode an integer step reads floats, and quantizes them itself.
    reading_integers = integer if writer.form.static else frozenset()
    with scratch_folder() as folder:
        store = ActivationStore(folder, len(feeds))
        _store_targets(writer.source, list(layers.values()), feeds, store)
        stream = Stream(writer, store, list(feeds[0]))
        readers = _readers(steps, layers)
        for index, step in enumerate(track(steps, "Quantizing")):
            if step.layer and step not in reading_integers:
                writer.as_float(step.layer.source, guarded=step.output in writer.qparams)
            if layer := layers.get(step):
                source = (writer.as_integers if step in reading_integers else writer.as_float)(layer.source)
                later = {value: [steps[i] for i in found if i >= index] for value, found in readers.items()}
                stream.advance(_live(writer, later, reading_integers))
                rounded = _fit_layer(writer, step, store, source, integer=step in integer)
                (write_integer_layer if step in integer else write_float_layer)(writer, step, rounded)
                store.drop(layer)
            elif step in integer:
                write_integer(writer, step)
            else:
                write_float(writer, step)


def _readers(steps: Sequence[Step], layers: Collection[Step]) -> dict[ir.Value, list[int]]:
    """For each tensor that a fitted layer depends on, the indices of the steps that read it on the way."""
    readers: dict[ir.Value, list[int]] = {}
    for index, step in reversed(list(enumerate(steps))):
        if step in layers or any(value in readers for value in step.outputs):
            for value in step.reads:
                readers.setdefault(value, []).append(index)
    return readers


def _live(writer: Writer, readers: dict[ir.Value, list[Step]], reading_integers: Collection[Step]) -> list[str]:
    """The tensors written so far that these steps will read: in the type that each wants, or else in the other."""
    names = []
    for value, steps in readers.items():
        as_integers = writer.integers.get(value)
        as_float = str(value.name) if value in writer.floats else None
        for step in steps:
            wants_integers = step in reading_integers and value in step.operands
            names.append((as_integers or as_float) if wants_integers else (as_float or as_integers))
    return [name for name in dict.fromkeys(names) if name]


def _positions(layer: WeightLayer, samples: int) -> Array:
    """For each sample, a seeded choice of the layer's output positions, one from each of equal stretches."""
    wanted = DEPTHWISE_POSITIONS if layer.depthwise else POSITIONS
    count = min(math.ceil(wanted / samples), layer.positions)
    edges = np.arange(count + 1) * layer.positions // count
    return np.random.default_rng(layer.positions).integers(edges[:-1], edges[1:], (samples, count))


def _store_targets(model: ir.Model, layers: list[WeightLayer], feeds: Feeds, store: ActivationStore) -> None:
    """Stores the feeds, and the float network's output of each layer at the chosen positions."""
    names, inputs = [str(layer.result.name) for layer in layers], list(feeds[0])
    runner = session(ir.to_proto(model), names)
    positions = {layer: _positions(layer, len(feeds)) for layer in layers}
    store.reserve([*inputs, *layers])

    def run(chunk: range) -> None:
        samples, targets = [feeds[index] for index in chunk], []
        for index, feed in zip(chunk, samples, strict=True):
            outputs = zip(layers, runner.run(names, feed), strict=False)
            targets.append([layer.outputs_at(y, positions[layer][index]) for layer, y in outputs])
        for name in inputs:
            store.write(name, chunk, [feed[name] for feed in samples])
        for layer, arrays in zip(layers, zip(*targets, strict=True), strict=True):
            store.write(layer, chunk, arrays)

    for _ in in_parallel(run, store.chunks):
        pass


def _fit_layer(writer: Writer, step: Step, store: ActivationStore, source: str, *, integer: bool) -> Rounded:
    """Fits the layer whose input is stored as `source`.

    The file shows one scale and zero point for a tensor, while each channel really has its own. So the fit works on
    the values as the file shows them, and the channels' own scales and zero points end up in the weights and the bias.
    """
    layer, form = step.layer, writer.form
    assert layer is not None
    groups, rows, columns = layer.matrix.shape
    weights, scale, zero = layer.matrix, 1.0, 0
    # The file shows an output channel as `stretch * y + shift`, where y is its value in the float model.
    stretch, shift = np.ones(groups * rows, np.float32), np.zeros(groups * rows, np.float32)
    if integer and form.static:
        before = writer.qparams[layer.source]
        scale, zero = before.scale, int(writer.level(before.zero))
        weights = weights * layer.by_column(before.scales / scale).astype(np.float32)
        if step.kind is Kind.CONV:
            after = writer.qparams[step.output]
            stretch[:], shift[:] = after.scale / after.scales, after.scale * (after.zeros - after.zero)
            weights = weights * stretch.reshape(groups, rows, 1)
    positions = _positions(layer, store.chunks[-1].stop)

    def inputs(chunk: range) -> Array:
        chosen = positions[chunk] + layer.positions * np.arange(len(chunk))[:, None]
        return layer.inputs_at(np.concatenate(store.read(source, chunk)), chosen.ravel(), zero)

    def measure(chunks: Sequence[range]) -> Moments:
        x = np.concatenate([inputs(chunk) for chunk in chunks]).swapaxes(0, 1).astype(np.float32, order="C")
        x -= zero
        x *= scale
        y = np.concatenate([target for chunk in chunks for target in store.read(layer, chunk)]) * stretch + shift
        y = y.reshape(-1, groups, rows).swapaxes(0, 1)
        return Moments.of(x, y - x @ weights.swapaxes(1, 2))

    chunk_bytes = 4 * groups * max(columns, rows) * positions.shape[1] * len(store.chunks[0])
    each = int(np.clip(TASK_BYTES // chunk_bytes, 1, math.ceil(len(store.chunks) / 2)))
    tasks = [store.chunks[first : first + each] for first in range(0, len(store.chunks), each)]
    moments = reduce(Moments.add, in_parallel(measure, tasks))
    pairs = form.pair_constraint and integer and not layer.depthwise  # depthwise kernels widen each product
    integers, scales, bias = rounding.round_layer(
        weights, moments, scale, pair_constraint=pairs, per_channel=form.per_channel
    )
    return Rounded(integers, scales.ravel(), bias.ravel())
