"""Runs the quantized graph a few nodes at a time, as it is written, with the activations between kept on disk.

Memory therefore holds a few samples' worth of one layer, however many samples there are.
"""

import pickle
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from octavo.core.parallel import in_parallel
from octavo.graph.exact.trace import session
from octavo.quantizer.emit.writer import Writer

CHUNK = 8  # samples in one file


class ActivationStore:
    """For each key, one value for each sample: an array of any shape, or a list of arrays for a sequence."""

    def __init__(self, folder: Path, samples: range) -> None:
        self.chunks = [samples[first : first + CHUNK] for first in range(0, len(samples), CHUNK)]
        self._folder = folder
        self._numbers: dict[Hashable, int] = {}

    def reserve(self, keys: Sequence[Hashable]) -> None:
        """Gives the keys their files' names, before several threads write them."""
        for key in keys:
            self._numbers.setdefault(key, len(self._numbers))

    def write(self, key: Hashable, chunk: range, values: Sequence[Any]) -> None:
        with self._path(key, chunk).open("wb") as file:
            pickle.dump(list(values), file, protocol=5)  # only this process reads it, from its private folder

    def read(self, key: Hashable, chunk: range) -> list[Any]:
        with self._path(key, chunk).open("rb") as file:
            values: list[Any] = pickle.load(file)
        return values

    def drop(self, key: Hashable) -> None:
        for chunk in self.chunks:
            self._path(key, chunk).unlink()

    def _path(self, key: Hashable, chunk: range) -> Path:
        return self._folder / f"{self._numbers[key]}.{chunk.start}"


class Stream:
    """The tensors of the written graph that the store holds now, and the way on to later ones."""

    def __init__(self, writer: Writer, store: ActivationStore, inputs: Sequence[str]) -> None:
        """The store already holds the graph's `inputs`."""
        self._writer, self._store = writer, store
        self._held = {name: self._describe(name) for name in inputs}

    def advance(self, live: Collection[str]) -> None:
        """Afterwards the store holds these tensors, and none of the others."""
        if wanted := [name for name in live if name not in self._held]:
            self._compute(wanted)
            self._held |= {name: self._describe(name) for name in wanted}
        for name in [name for name in self._held if name not in live]:
            self._store.drop(name)
            del self._held[name]

    def _compute(self, wanted: list[str]) -> None:
        store, outputs = self._store, [onnx.ValueInfoProto(name=name) for name in wanted]
        part = self._writer.part(list(self._held.values()), outputs)
        names = [item.name for item in part.graph.input]
        # Later layers are fitted to these values, so they must be those of the target and not of this machine.
        runner = session(part, exact_sums=self._writer.scheme.target.exact_sums)
        store.reserve(wanted)

        def run(chunk: range) -> None:
            inputs = {name: store.read(name, chunk) for name in names}
            results = [runner.run(wanted, {name: inputs[name][i] for name in names}) for i in range(len(chunk))]
            for name, values in zip(wanted, zip(*results, strict=True), strict=True):
                store.write(name, chunk, values)

        for _ in in_parallel(run, store.chunks):
            pass

    def _describe(self, name: str) -> onnx.ValueInfoProto:
        value = self._store.read(name, self._store.chunks[0])[0]
        if isinstance(value, list):
            element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype(np.float32))
            return onnx.helper.make_tensor_sequence_value_info(name, element, None)
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_tensor_value_info(name, element, [None] * value.ndim)
