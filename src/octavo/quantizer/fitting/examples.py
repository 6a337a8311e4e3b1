"""The examples that each layer is fitted on: its input in the quantized graph, and its output in the float model.

A layer needs examples in proportion to its inputs, and more add nothing. An early layer has few inputs and many
positions in each image, so a few dozen images serve it, while a late one needs them all. The samples are therefore
parted into groups, and a group runs only when a layer needs it. Most samples then pass the large early layers in one
go, and those layers' activations never reach the disk.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from octavo.core.parallel import in_parallel
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import dims, session
from octavo.quantizer.fitting.stream import ActivationStore, Simulator, Stream
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.layers import WeightLayer

MOST_SAMPLES = 512  # bounds the disk space; ranges come from every sample
FIRST_GROUP = 32  # each later group doubles the samples
# An example is one output position of one sample. Fitting to noise costs about 1 / EXAMPLES_AN_INPUT of the error.
EXAMPLES_AN_INPUT = 24
FEWEST_EXAMPLES, MOST_EXAMPLES = 4096, 16384
DEPTHWISE_EXAMPLES = 2048  # it has few weights to fit, and many inputs to gather
# A refit must also see the rare positions, such as those that hold an object, or it fits the background alone.
REFIT_EXAMPLES = 24576
SHARE_OF_POSITIONS = 1 / 4  # of one sample's; neighbouring positions tell much the same
BATCH_BYTES = 32 << 20  # of inputs that one thread gathers at once
FEWEST_BATCHES = 4  # for a small layer, so that it too keeps several cores busy


@dataclass(frozen=True)
class Corrections:
    """The two ways in which a layer can make up for the errors of the layers before it."""

    # Regress the weights on the float model's outputs. That undoes a coarse rounding of earlier weights, as with one
    # scale for a whole layer. But it also shrinks the signal to suppress noise that pooling would have averaged out.
    refit: bool
    # Move each bias until the output's mean is the float model's. That suits answers which come from the whole image.
    # Where they come from a few places, the mean is that of the background, and often of a letterbox's border.
    # A refit always moves the means.
    means: bool

    @property
    def compare(self) -> bool:
        """Whether any needs the float model's outputs."""
        return self.refit or self.means


@dataclass(frozen=True)
class _Wanted:
    """What the float model gave for one sample, in an output of that `shape`, at some of its `positions`."""

    shape: tuple[int, ...]
    positions: Array
    outputs: Array


@dataclass(frozen=True)
class ExampleBatch:
    """As many of a layer's examples as one thread takes at once."""

    layer: WeightLayer
    source: str
    chunks: Sequence[tuple[ActivationStore, range]]

    def gather(self, padding: Array) -> tuple[Array, Array]:
        """The inputs as (groups, inputs, examples) in float32, and the wanted outputs as (outputs, examples)."""
        inputs, outputs = [], []
        for store, chunk in self.chunks:
            for x, wanted in zip(store.read(self.source, chunk), store.read(self.layer, chunk), strict=True):
                inputs.append(self.layer.inputs_at(x, wanted.shape, wanted.positions, padding))
                outputs.append(wanted.outputs)
        joined = np.empty((*inputs[0].shape[:-1], sum(x.shape[-1] for x in inputs)), np.float32)
        np.concatenate(inputs, axis=-1, out=joined)
        return joined.reshape(len(joined), -1, joined.shape[-1]), np.concatenate(outputs, axis=-1)


class Examples:
    def __init__(
        self,
        model: ir.Model,
        simulator: Simulator,
        layers: Sequence[WeightLayer],
        feeds: Feeds,
        folder: Path,
        corrections: Corrections,
    ) -> None:
        self._model, self._simulator, self._layers = model, simulator, layers
        self._folder, self._corrections = folder, corrections
        feeds = feeds.at_most(MOST_SAMPLES)
        # The first sample gave the shapes, so it stays first. The rest may be sorted, as a file of arrays often is.
        self._feeds = feeds.only([0, *(1 + np.random.default_rng(0).permutation(len(feeds) - 1))])
        self._groups: list[tuple[ActivationStore, Stream]] = []

    def of(self, layer: WeightLayer, source: str, live: Collection[str]) -> Iterator[ExampleBatch]:
        """`source` names the layer's input in the simulator, and `live` all that it and later layers will read."""
        samples, groups = self._samples(layer), _groups(self._samples(layer))
        while len(self._groups) < len(groups):
            self._start(groups[len(self._groups)])
        for _, stream in self._groups[: len(groups)]:
            stream.advance(live)
        chunks = [(store, chunk) for store, _ in self._groups[: len(groups)] for chunk in store.chunks]
        count = min(self._examples(layer), samples * layer.positions)
        size = 4 * len(layer.matrix) * max(layer.matrix.shape[1:]) * count
        each = math.ceil(len(chunks) / max(size / BATCH_BYTES, FEWEST_BATCHES))
        return (ExampleBatch(layer, source, chunks[first : first + each]) for first in range(0, len(chunks), each))

    def drop(self, layer: WeightLayer) -> None:
        for store, _ in self._groups[: len(_groups(self._samples(layer)))]:
            store.drop(layer)

    def _examples(self, layer: WeightLayer) -> int:
        if layer.depthwise:
            return DEPTHWISE_EXAMPLES
        if self._corrections.refit:
            return REFIT_EXAMPLES
        most = MOST_EXAMPLES if self._corrections.compare else MOST_EXAMPLES // 2
        return min(max(EXAMPLES_AN_INPUT * layer.matrix.shape[2], FEWEST_EXAMPLES), most)

    def _samples(self, layer: WeightLayer) -> int:
        """How many samples the layer is fitted on. It ends where a group does."""
        # A mean differs from image to image, and needs more of them than rounding alone does.
        share = SHARE_OF_POSITIONS if self._corrections.compare else 2 * SHARE_OF_POSITIONS
        needed = self._examples(layer) / (share * layer.positions)
        doublings = max(math.ceil(math.log2(needed / FIRST_GROUP)), 0)
        return min(FIRST_GROUP << doublings, len(self._feeds))

    def _start(self, group: range) -> None:
        """Stores a group's feeds, and the float model's outputs for each layer that will use the group."""
        layers = [layer for layer in self._layers if self._samples(layer) > group.start]
        counts = [math.ceil(self._examples(layer) / self._samples(layer)) for layer in layers]
        names = [str(layer.result.name) for layer in layers]
        graph = self._model.graph
        inputs = [str(value.name) for value in graph.inputs]
        runner = session(ir.to_proto(self._model), names)
        (folder := self._folder / str(group.start)).mkdir()
        store = ActivationStore(folder, group)

        def run(chunk: range) -> None:
            feeds, wanted = [self._feeds[index] for index in chunk], []
            for index, feed in zip(chunk, feeds, strict=True):
                # Without a correction, only the outputs' shapes are wanted, and the traced ones mostly hold.
                as_traced = all(feed[str(value.name)].shape == dims(value) for value in graph.inputs)
                runs = self._corrections.compare or not as_traced
                results = runner.run(names, feed) if runs else [None] * len(names)
                random = np.random.default_rng(index)
                wanted.append([_pick(*each, random) for each in zip(layers, results, counts, strict=True)])
            for name in inputs:
                store.write(name, chunk, [feed[name] for feed in feeds])
            for layer, found in zip(layers, zip(*wanted, strict=True), strict=True):
                store.write(layer, chunk, found)

        for _ in in_parallel(run, store.chunks):
            pass
        self._groups.append((store, Stream(self._simulator, store, inputs)))


def _groups(samples: int) -> list[range]:
    """The groups that hold the first so many samples."""
    groups = [range(min(FIRST_GROUP, samples))]
    while (start := groups[-1].stop) < samples:
        groups.append(range(start, min(2 * start, samples)))
    return groups


def _pick(layer: WeightLayer, y: Array | None, count: int, random: np.random.Generator) -> _Wanted:
    """Takes one position of the output `y` from each of `count` equal stretches. Without `y`, its values are zeros."""
    shape = dims(layer.result) if y is None else y.shape
    available = math.prod(shape) // layer.bias.size
    if shape[2:] != dims(layer.result)[2:] and (conv := Conv.of(layer.nodes[0])) and conv.pads_vary:
        available = 0  # at this size it pads otherwise than its window says
    count = min(count, available)
    positions = ((np.arange(count) + random.random(count)) * available / max(count, 1)).astype(np.intp)
    outputs = np.zeros((layer.bias.size, count), np.float32) if y is None else layer.outputs_at(y, positions)
    return _Wanted(shape, positions, outputs)
