"""Writes the graph step by step, fitting each layer to the inputs that the quantized layers before it really give.

Its weights are rounded so that its outputs change least on those inputs. Two corrections can also make up for the
errors of the layers before it, and `Corrections` says where each one helps.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import onnx_ir as ir

from octavo.core.parallel import in_parallel
from octavo.core.progress import track
from octavo.core.scratch import scratch_folder
from octavo.graph.exact.edit import only_user
from octavo.quantizer.emit.kernels import write_float_layer, write_integer_layer
from octavo.quantizer.emit.lowering import write_float, write_integer
from octavo.quantizer.emit.pixels import write_pixel_stem
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.corrections import Corrections
from octavo.quantizer.fitting.examples import ExampleBatch, Examples
from octavo.quantizer.fitting.rounding import Moments
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.quantized import Rounded
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.pixels import PixelStem
from octavo.quantizer.planning.placement import Placement
from octavo.targets.formats import PAIR_LIMIT


def fit(
    writer: Writer,
    steps: Sequence[Step],
    feeds: Feeds,
    placement: Placement,
    corrections: Corrections,
    stem: PixelStem | None = None,
) -> dict[Step, Rounded]:
    """Writes every step, and returns the weights that it gave to the layers."""
    fitted = {}
    integer = placement.integer
    layers = {step: step.layer for step in steps if step.layer and step not in placement.float32_weights}
    # In dynamic mode an integer step reads floats, and quantizes them itself.
    reading_integers = integer if writer.scheme.static else frozenset()
    # Most of such an addend's mean lies where the ReLU discards the sum. Matching it would move the error from there
    # onto the values that count, and block after block would make that worse.
    rectified = {value for step in steps if step.is_rectified_sum for value in step.reads if only_user(value)}
    with scratch_folder() as folder:
        examples = Examples(writer, list(layers.values()), feeds, folder, corrections)
        readers = _readers(steps, layers)
        for index, step in enumerate(track(steps, "Quantizing")):
            if step.layer and step not in reading_integers:
                writer.as_float(step.layer.source, guarded=step.output in writer.qparams)
            if layer := layers.get(step):
                source = (writer.as_integers if step in reading_integers else writer.as_float)(layer.source)
                later = {value: [steps[i] for i in found if i >= index] for value, found in readers.items()}
                batches = examples.of(layer, source, _live(writer, later, reading_integers))
                pixels = stem if stem and stem.node is step.node else None
                own = replace(corrections, means=False) if step.output in rectified else corrections
                fitted[step] = _fit_layer(writer, step, batches, own, step in integer, pixels is not None)
                if pixels:
                    write_pixel_stem(writer, step, fitted[step], pixels)
                else:
                    (write_integer_layer if step in integer else write_float_layer)(writer, step, fitted[step])
                examples.drop(layer)
            elif step in integer:
                write_integer(writer, step)
            else:
                write_float(writer, step)
    return fitted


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


def _fit_layer(
    writer: Writer,
    step: Step,
    batches: Iterable[ExampleBatch],
    corrections: Corrections,
    integer: bool,
    reads_pixels: bool,
) -> Rounded:
    """Fits the layer to its examples.

    The file shows one scale and zero point for a tensor, while each channel really has its own. So the fit works on
    the values as the file shows them, and the channels' own scales and zero points end up in the weights and the bias.
    """
    layer, scheme = step.layer, writer.scheme
    assert layer is not None
    groups, rows, _ = layer.matrix.shape
    weights, scale, zero = layer.matrix, 1.0, 0
    zeros = np.zeros(groups * layer.matrix.shape[2] // layer.taps)  # each input channel's integer for the value 0
    # The file shows an output channel as `stretch * y + shift`, where y is its value in the float model.
    stretch, shift = np.ones(groups * rows, np.float32), np.zeros(groups * rows, np.float32)
    if integer and scheme.static:
        before = writer.qparams[layer.source]
        scale, zero = before.scale, int(before.stored(before.zero))
        zeros = before.zeros - before.zero + zero
        weights = weights * layer.by_column(before.scales / scale).astype(np.float32)
        if step.kind is Kind.LAYER_TO_INTEGERS:
            after = writer.qparams[step.output]
            stretch[:], shift[:] = after.scale / after.scales, after.scale * (after.zeros - after.zero)
            weights = weights * stretch.reshape(groups, rows, 1)
    own_bias = (stretch * layer.bias + shift).reshape(groups, rows)
    own_bias = own_bias - (weights * layer.by_column(scale * (zeros - zero))).sum(axis=2)

    def measure(batch: ExampleBatch) -> Moments:
        x, y = batch.gather(padding=np.rint(zeros))
        x -= zero
        x *= scale
        y = (y * stretch[:, None] + shift[:, None]).reshape(groups, rows, -1)
        if corrections.refit:
            return Moments.of(x.swapaxes(1, 2), (y - weights @ x).swapaxes(1, 2))
        mean = (
            y.mean(2, float) - np.einsum("goi,gi->go", weights, x.mean(2)) if corrections.means and y.size else own_bias
        )
        return Moments.of_inputs(x.swapaxes(1, 2), mean)

    moments = reduce(Moments.add, in_parallel(measure, batches))
    pairs = scheme.pair_constraint and integer and not layer.depthwise  # depthwise kernels widen each product
    # Weights on pixels are laid out anew, so any two may become neighbours.
    largest, pairs = (PAIR_LIMIT // 2, False) if pairs and reads_pixels else (None, pairs)
    integers, scales, bias = rounding.round_layer(
        weights, moments, scale, scheme.weights, pair_constraint=pairs, per_channel=scheme.per_channel, largest=largest
    )
    return Rounded(scheme.weights, integers, scales.ravel(), bias.ravel())
