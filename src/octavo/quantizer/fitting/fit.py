"""Writes the graph step by step, fitting each layer to the inputs that the quantized layers before it really give."""

import math
import tempfile
from collections.abc import Collection, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
import onnx_ir as ir

from octavo.core.progress import track
from octavo.graph.exact.edit import Array, constant, operand
from octavo.graph.exact.trace import dims, session
from octavo.quantizer.emit.kernels import Rounded, stored, write_float_layer, write_integer_layer
from octavo.quantizer.emit.lowering import write_float, write_integer
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.feeds import Feeds, in_parallel
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.rounding import Moments
from octavo.quantizer.fitting.stream import Spool, Stream
from octavo.quantizer.layers import Affine
from octavo.quantizer.steps import Kind, Step

MOST_IMAGES = 512  # bounds the disk space; ranges come from every image
SAMPLES = 32768  # output positions that a layer is fitted on
DEPTHWISE_SAMPLES = 6144  # it has few weights to fit, and many inputs to gather
TASK_BYTES = 32 << 20
FEWEST_STORED = 1024  # weights of other kinds of layer are rounded to nearest from this size on


def fit(
    writer: Writer, steps: Sequence[Step], feeds: Feeds, integer: Collection[Step], exact: Collection[Step]
) -> None:
    """Layers in `exact` keep their float weights. Others that aren't `integer` run in float from 8-bit weights."""
    feeds = feeds.at_most(MOST_IMAGES)
    layers = {step: step.layer for step in steps if step.layer and step not in exact}
    with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
        spool = Spool(Path(folder), len(feeds))
        _spool_targets(writer.source, list(layers.values()), feeds, spool)
        stream = Stream(writer, spool, [feeds.name])
        readers = _readers(steps, layers)
        for index, step in enumerate(track(steps, "Quantizing")):
            on_grid = step in integer and not writer.style.dynamic
            if step.layer and not on_grid:
                writer.as_float(step.layer.source, guarded=step.output in writer.grids)
            if layer := layers.get(step):
                source = writer.as_integers(layer.source) if on_grid else writer.as_float(layer.source)
                later = {value: [steps[i] for i in found if i >= index] for value, found in readers.items()}
                stream.advance(_live(writer, later, integer))
                rounded = _fit_layer(writer, step, spool, source, on_grid=on_grid, integer=step in integer)
                (write_integer_layer if step in integer else write_float_layer)(writer, step, rounded)
                spool.drop(layer)
            elif step in integer:
                write_integer(writer, step)
            elif step in exact or not _store_plainly(writer, step):
                write_float(writer, step)


def _live(writer: Writer, readers: dict[ir.Value, list[Step]], integer: Collection[Step]) -> list[str]:
    """The tensors written so far that these steps will read, in the form that they will need."""
    names = []
    for value, steps in readers.items():
        forms = {True: writer.integers.get(value), False: str(value.name) if value in writer.floats else None}
        for on_grid in {step in integer and value in step.operands and not writer.style.dynamic for step in steps}:
            names.append(forms[on_grid] or forms[not on_grid])
    return [name for name in dict.fromkeys(names) if name]


def _readers(steps: Sequence[Step], layers: Collection[Step]) -> dict[ir.Value, list[int]]:
    """For each tensor that a fitted layer depends on, the indices of the steps that read it on the way."""
    readers: dict[ir.Value, list[int]] = {}
    for index, step in reversed(list(enumerate(steps))):
        if step in layers or any(value in readers for value in step.outputs):
            for value in step.reads:
                readers.setdefault(value, []).append(index)
    return readers


def _positions(layer: Affine, images: int) -> Array:
    """For each image, a seeded sample of the layer's output positions, one from each of equal stretches."""
    wanted = DEPTHWISE_SAMPLES if layer.depthwise else SAMPLES
    count = min(math.ceil(wanted / images), layer.positions)
    edges = np.arange(count + 1) * layer.positions // count
    return np.random.default_rng(layer.positions).integers(edges[:-1], edges[1:], (images, count))


def _spool_targets(model: ir.Model, layers: list[Affine], feeds: Feeds, spool: Spool) -> None:
    """The images, and the float network's output of each layer at a sample of its positions."""
    names = [str(layer.result.name) for layer in layers]
    runner = session(ir.to_proto(model), names)
    positions = {layer: _positions(layer, len(feeds)) for layer in layers}
    spool.reserve([feeds.name, *layers])

    def run(chunk: range) -> None:
        images, targets = [feeds[index] for index in chunk], []
        for index, feed in zip(chunk, images, strict=True):
            outputs = zip(layers, runner.run(names, feed), strict=False)
            targets.append([layer.outputs_at(y, positions[layer][index]) for layer, y in outputs])
        spool.write(feeds.name, chunk, [feed[feeds.name] for feed in images])
        for layer, arrays in zip(layers, zip(*targets, strict=True), strict=True):
            spool.write(layer, chunk, arrays)

    for _ in in_parallel(run, spool.chunks):
        pass


def _fit_layer(writer: Writer, step: Step, spool: Spool, source: str, *, on_grid: bool, integer: bool) -> Rounded:
    """Works on the tensors as the file shows them, so the channels' own scales and offsets end up in the weights."""
    layer, style = step.layer, writer.style
    assert layer is not None
    groups, rows, columns = layer.matrix.shape
    weights, scale, zero = layer.matrix, 1.0, 0
    gain, offset = np.ones(groups * rows, np.float32), np.zeros(groups * rows, np.float32)
    if on_grid:
        before = writer.grids[layer.source]
        scale, zero = before.scale, int(writer.level(before.zero))
        weights = weights * layer.by_column(before.scales / scale).astype(np.float32)
        if step.kind is Kind.CONV:
            after = writer.grids[step.output]
            gain[:], offset[:] = after.scale / after.scales, after.scale * (after.zeros - after.zero)
            weights = weights * gain.reshape(groups, rows, 1)
    positions = _positions(layer, spool.chunks[-1].stop)

    def inputs(chunk: range) -> Array:
        chosen = positions[chunk] + layer.positions * np.arange(len(chunk))[:, None]
        return layer.inputs_at(spool.read(source, chunk).reshape(-1, *dims(layer.source)[1:]), chosen.ravel(), zero)

    def measure(chunks: Sequence[range]) -> Moments:
        x = np.concatenate([inputs(chunk) for chunk in chunks]).swapaxes(0, 1).astype(np.float32, order="C")
        x -= zero
        x *= scale
        y = np.concatenate([spool.read(layer, chunk) for chunk in chunks]) * gain + offset
        y = y.reshape(-1, groups, rows).swapaxes(0, 1)
        return Moments.of(x, y - x @ weights.swapaxes(1, 2))

    chunk_bytes = 4 * groups * max(columns, rows) * positions.shape[1] * len(spool.chunks[0])
    each = int(np.clip(TASK_BYTES // chunk_bytes, 1, math.ceil(len(spool.chunks) / 2)))
    tasks = [spool.chunks[first : first + each] for first in range(0, len(spool.chunks), each)]
    moments = reduce(Moments.add, in_parallel(measure, tasks))
    paired = style.paired and integer and not layer.depthwise
    integers, steps, bias = rounding.round_layer(weights, moments, scale, paired=paired, per_channel=style.per_channel)
    return Rounded(integers, steps.ravel(), bias.ravel())


def _store_plainly(writer: Writer, step: Step) -> bool:
    """Layers that aren't fitted, such as transposed or one-dimensional convolutions, still get 8-bit weights."""
    node = step.node
    weight = constant(node, 1) if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") else None
    if weight is None or weight.dtype != np.float32 or weight.size < FEWEST_STORED or len(step.nodes) > 1:
        return False
    axis = {"Conv": 0, "ConvTranspose": 1}.get(node.op_type, weight.ndim - 1)
    others = tuple(i for i in range(weight.ndim) if i != axis or not writer.style.per_channel)
    steps = np.maximum(abs(weight).max(others, keepdims=True) / rounding.LARGEST, 1e-20)
    for value in step.reads:
        writer.as_float(value)
    writer.copy(node, {operand(node, 1): stored(writer, rounding.round_to_nearest(weight, steps, paired=False), steps)})
    writer.floats.update(step.outputs)
    return True
