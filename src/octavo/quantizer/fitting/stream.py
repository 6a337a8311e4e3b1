"""Runs the quantized graph a few nodes at a time, as it is written, with the activations between kept on disk.

Memory therefore holds a few samples' worth of one layer, however many samples there are.
"""

import pickle
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir
from onnxruntime import InferenceSession

from octavo.core.parallel import in_parallel
from octavo.quantizer.network.quantized import Rounded
from octavo.quantizer.network.steps import Step

CHUNK = 8  # samples in one file


class Simulator(Protocol):
    """Runs the steps that it has been given as the target will. It has names of its own for tensors."""

    def add_step(self, step: Step, rounded: Rounded | None) -> None: ...

    def input_of(self, step: Step) -> str:
        """What a layer reads, converted to the type that it wants."""

    def name_of(self, value: ir.Value, as_integers: bool) -> str | None:
        """The tensor in that type, or else in the other. None until a step has computed it."""

    def part(self, held: Mapping[str, Any], wanted: Sequence[str]) -> InferenceSession:
        """Computes the `wanted` tensors from some of those `held`, each of which comes with an example."""


class ActivationStore:
    """For each key, one value for each sample: an array of any shape, or a list of arrays for a sequence."""

    def __init__(self, folder: Path, samples: range) -> None:
        self.chunks = [samples[first : first + CHUNK] for first in range(0, len(samples), CHUNK)]
        self._folder = folder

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
        return self._folder / f"{hash(key)}.{chunk.start}"


class Stream:
    """The simulator's tensors that the store holds now, and the way on to later ones."""

    def __init__(self, simulator: Simulator, store: ActivationStore, inputs: Sequence[str]) -> None:
        """The store already holds the graph's `inputs`."""
        self._simulator, self._store = simulator, store
        self._held = {name: self._example(name) for name in inputs}

    def advance(self, live: Collection[str]) -> None:
        """Afterwards the store holds these tensors, and none of the others."""
        if wanted := [name for name in live if name not in self._held]:
            self._compute(wanted)
            self._held |= {name: self._example(name) for name in wanted}
        for name in [name for name in self._held if name not in live]:
            self._store.drop(name)
            del self._held[name]

    def _compute(self, wanted: list[str]) -> None:
        store, runner = self._store, self._simulator.part(self._held, wanted)
        names = [item.name for item in runner.get_inputs()]

        def run(chunk: range) -> None:
            inputs = {name: store.read(name, chunk) for name in names}
            results = [runner.run(wanted, {name: inputs[name][i] for name in names}) for i in range(len(chunk))]
            for name, values in zip(wanted, zip(*results, strict=True), strict=True):
                store.write(name, chunk, values)

        for _ in in_parallel(run, store.chunks):
            pass

    def _example(self, name: str) -> Any:
        return self._store.read(name, self._store.chunks[0])[0]
