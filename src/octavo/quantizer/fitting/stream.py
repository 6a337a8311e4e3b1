"""Runs the quantized graph a few nodes at a time, as it is written, with the activations between kept on disk.

Memory therefore holds a few images' worth of one layer, however many images there are.
"""

from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import session
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.feeds import in_parallel

CHUNK = 8  # images a file


class Spool:
    """For each key, one array an image, all of one shape."""

    def __init__(self, folder: Path, images: int) -> None:
        self.chunks = [range(first, min(first + CHUNK, images)) for first in range(0, images, CHUNK)]
        self.forms: dict[Hashable, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._folder = folder
        self._numbers: dict[Hashable, int] = {}

    def reserve(self, keys: Sequence[Hashable]) -> None:
        for key in keys:
            self._numbers.setdefault(key, len(self._numbers))

    def write(self, key: Hashable, chunk: range, arrays: Sequence[Array]) -> None:
        self.forms[key] = arrays[0].dtype, arrays[0].shape
        with self._path(key, chunk).open("wb") as file:
            file.writelines(np.ascontiguousarray(content).data for content in arrays)

    def read(self, key: Hashable, chunk: range) -> Array:
        dtype, shape = self.forms[key]
        return np.fromfile(self._path(key, chunk), dtype).reshape(len(chunk), *shape)

    def drop(self, key: Hashable) -> None:
        for chunk in self.chunks:
            self._path(key, chunk).unlink()

    def _path(self, key: Hashable, chunk: range) -> Path:
        return self._folder / f"{self._numbers[key]}.{chunk.start}"


class Stream:
    def __init__(self, writer: Writer, spool: Spool, inputs: Sequence[str]) -> None:
        """The spool already holds the graph's `inputs`."""
        self._writer, self._spool = writer, spool
        self._held = {name: self._describe(name) for name in inputs}

    def advance(self, live: Collection[str]) -> None:
        """Afterwards the spool holds these tensors, and none of the others."""
        spool, wanted = self._spool, [name for name in live if name not in self._held]
        if wanted:
            part = self._writer.model(list(self._held.values()), [onnx.ValueInfoProto(name=name) for name in wanted])
            runner, names = session(part), [item.name for item in part.graph.input]
            spool.reserve(wanted)

            def run(chunk: range) -> None:
                inputs = {name: spool.read(name, chunk) for name in names}
                results = [runner.run(wanted, {n: x[i, ...] for n, x in inputs.items()}) for i in range(len(chunk))]
                for name, arrays in zip(wanted, zip(*results, strict=True), strict=True):
                    spool.write(name, chunk, arrays)

            for _ in in_parallel(run, spool.chunks):
                pass
            self._held |= {name: self._describe(name) for name in wanted}
        for name in [name for name in self._held if name not in live]:
            spool.drop(name)
            del self._held[name]

    def _describe(self, name: str) -> onnx.ValueInfoProto:
        dtype, shape = self._spool.forms[name]
        return onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(dtype), [None] * len(shape)
        )
