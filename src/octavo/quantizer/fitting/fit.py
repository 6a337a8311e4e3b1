"""Fits each layer in turn to the inputs that the quantized layers before it really give.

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
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.examples import Corrections, ExampleBatch, Examples
from octavo.quantizer.fitting.rounding import Moments, Multiplier
from octavo.quantizer.fitting.stream import Simulator
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.quantized import QuantizedNetwork, Rounded
from octavo.quantizer.network.steps import Kind, Step
from octavo.targets.formats import PAIR_LIMIT


def fit(network: QuantizedNetwork, simulator: Simulator, feeds: Feeds, corrections: Corrections) -> QuantizedNetwork:
    """The network with its `weights`."""
    steps, weights = network.steps, dict[Step, Rounded]()
    layers = {step: step.layer for step in steps if step.layer and step.node.name not in network.float32_nodes}
    # Most of such an addend's mean lies where the ReLU discards the sum. Matching it would move the error from there
    # onto the values that count, and block after block would make that worse.
    rectified = {value for step in steps if step.is_rectified_sum for value in step.reads if only_user(value)}
    with scratch_folder() as folder:
        examples = Examples(network.model, simulator, list(layers.values()), feeds, folder, corrections)
        readers = _readers(steps, layers)
        for index, step in enumerate(track(steps, "Quantizing")):
            if layer := layers.get(step):
                source = simulator.input_of(step)
                live = [
                    simulator.name_of(value, network.reads_integers(steps[later]) and value in steps[later].operands)
                    for value, indices in readers.items()
                    for later in indices
                    if later >= index
                ]
                batches = examples.of(layer, source, list(filter(None, dict.fromkeys(live))))
                own = replace(corrections, means=False) if step.output in rectified else corrections
                weights[step] = _fit_layer(network, step, batches, own)
                examples.drop(layer)
            simulator.add_step(step, weights.get(step))
    return replace(network, weights=weights)


def _readers(steps: Sequence[Step], layers: Collection[Step]) -> dict[ir.Value, list[int]]:
    """For each tensor that a fitted layer depends on, the indices of the steps that read it on the way."""
    readers: dict[ir.Value, list[int]] = {}
    for index, step in reversed(list(enumerate(steps))):
        if step in layers or any(value in readers for value in step.outputs):
            for value in step.reads:
                readers.setdefault(value, []).append(index)
    return readers


def _fit_layer(
    network: QuantizedNetwork, step: Step, batches: Iterable[ExampleBatch], corrections: Corrections
) -> Rounded:
    """Fits the layer to its examples.

    The file shows one scale and zero point for a tensor, while each channel really has its own. So the fit works on
    the values as the file shows them, and the channels' own scales and zero points end up in the weights and the bias.
    """
    layer, scheme = step.layer, network.scheme
    assert layer is not None
    groups, rows, _ = layer.matrix.shape
    weights, scale, zero, multiplier = layer.matrix, 1.0, 0, Multiplier()
    zeros = np.zeros(groups * layer.matrix.shape[2] // layer.taps)  # each input channel's integer for the value 0
    # The file shows an output channel as `stretch * y + shift`, where y is its value in the float model.
    stretch, shift = np.ones(groups * rows, np.float32), np.zeros(groups * rows, np.float32)
    if network.reads_integers(step):
        before = network.params[layer.source]
        scale, zero = before.scale, int(before.stored(before.zero))
        zeros = before.zeros - before.zero + zero
        weights = weights * layer.by_column(before.scales / scale).astype(np.float32)
        if step.kind is Kind.LAYER_TO_INTEGERS:
            after = network.params[step.output]
            stretch[:], shift[:] = after.scale / after.scales, after.scale * (after.zeros - after.zero)
            weights = weights * stretch.reshape(groups, rows, 1)
            ends = after.clipped_at(step.bounds) if scheme.target.clips_by_rounding else None
            written = after.narrowed(ends) if ends else after
            multiplier = Multiplier(scale / written.scale, scheme.target.multiplier_bits)
    own_bias = (stretch * layer.bias + shift).reshape(groups, rows)
    own_bias = own_bias - (weights * layer.by_column(scale * (zeros - zero))).sum(axis=2)

    def measure(batch: ExampleBatch) -> Moments:
        x, y = batch.gather(padding=np.rint(zeros))
        x -= zero
        x *= scale
        y = (y * stretch[:, None] + shift[:, None]).reshape(groups, rows, -1)
        if corrections.refit:
            return Moments.of(x.swapaxes(1, 2), (y - weights @ x).swapaxes(1, 2))
        moves = corrections.means and y.size
        mean = y.mean(2, float) - np.einsum("goi,gi->go", weights, x.mean(2)) if moves else own_bias
        return Moments.of_inputs(x.swapaxes(1, 2), mean)

    moments = reduce(Moments.add, in_parallel(measure, batches))
    format = scheme.weights_of(step)
    # A depthwise kernel widens each product, and narrow weights are too small to overflow.
    pairs = scheme.pair_constraint and step in network.integer and not layer.depthwise and not format.narrow
    reads_pixels = network.pixel_stem and network.pixel_stem.node is step.node
    # Weights on pixels are laid out anew, so any two may become neighbours.
    largest, pairs = (PAIR_LIMIT // 2, False) if pairs and reads_pixels else (None, pairs)
    integers, scales, bias = rounding.round_layer(
        weights,
        moments,
        scale,
        format,
        pair_constraint=pairs,
        per_channel=scheme.per_channel,
        largest=largest,
        tries_scales=scheme.target.compiled,
        multiplier=multiplier,
    )
    if step.output in network.dithers and network.reads_integers(step):
        bias = bias.ravel() + network.dithers[step.output] * network.params[step.output].scale
    return Rounded(format, integers, scales.ravel(), bias.ravel())
