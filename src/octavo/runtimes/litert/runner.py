"""Runs a `.tflite` file on XNNPACK, with the ports of the ONNX model that it stands for: in float, and NCHW.

A float ONNX model is first written as such a file, by the back end that writes the quantized ones.
"""

import threading
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo import runtimes, targets
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.core.parallel import cores
from octavo.runtimes.base import CannotRun, Feed, Lap, Options, Port, RefusedInput, Runner, Runtime
from octavo.runtimes.feeds import describe
from octavo.runtimes.litert import file
from octavo.runtimes.ort.session import open_session

Details = dict[str, Any]  # LiteRT's description of a tensor


class Program:
    """One file. Each thread gets an interpreter of its own."""

    def __init__(self, content: bytes, name: str, threads: int) -> None:
        self.content, self._name, self._threads, self._local = content, name, threads, threading.local()
        self.model = file.unpack(content, name)
        self.tensors = self.model.subgraphs[0].tensors
        self.taken, self.given = self._lite().get_input_details(), self._lite().get_output_details()
        # Another tool's file takes its images as it likes, and gives its planes as NHWC.
        planes = tuple(each["name"] for each in self.given if len(each["shape"]) == 4)
        ends = file.Ends.of(entries := file.entries(self.model), name) or file.Ends(planes)
        if file.PIXELS in entries:  # its scale of 1 is only there for the operator that reads it
            self.taken[0]["quantization"] = (0.0, 0)
        self._transposed, self._tail = ends.transposed, open_session(ends.tail) if ends.tail else None
        self.inputs, self.outputs = tuple(map(self._port, self.taken)), tuple(map(self._port, self.given))
        if self._tail:
            self.outputs = tuple(_onnx_port(each) for each in self._tail.get_outputs())

    def _lite(self) -> Any:
        if not hasattr(self._local, "lite"):
            lite = file.interpreter(self.content, self._name, self._threads)
            try:
                lite.allocate_tensors()
            except (RuntimeError, ValueError) as error:
                raise CannotRun(f"LiteRT could not load {self._name}: {file.reason(error)}.") from error
            self._local.lite = lite
        return self._local.lite

    def _port(self, details: Details) -> Port:
        shape = details["shape"][[0, 3, 1, 2]] if details["name"] in self._transposed else details["shape"]
        dtype = np.float32 if details["quantization"][0] else details["dtype"]
        return Port(details["name"], np.dtype(dtype), tuple(shape.tolist()))

    def encoded(self, feed: Feed) -> dict[str, NDArray[Any]]:
        """The feed as the file itself takes it."""
        found = {}
        for port, details in zip(self.inputs, self.taken, strict=True):
            x, (step, zero) = feed[port.name], details["quantization"]
            if x.shape != port.shape:
                raise RefusedInput(
                    f"{self._name} takes {port.name} of {describe(port.shape)}, received {describe(x.shape)}. "
                    "A .tflite file has fixed sizes."
                )
            if step:
                x = np.clip(np.rint(x / step) + zero, np.iinfo(details["dtype"]).min, np.iinfo(details["dtype"]).max)
            x = x.transpose(0, 2, 3, 1) if port.name in self._transposed else x
            found[port.name] = np.asarray(x, details["dtype"], order="C")
        return found

    def invoke(self, encoded: Feed) -> list[NDArray[Any]]:
        """From the file's own inputs to its own outputs."""
        lite = self._lite()
        try:
            for details in self.taken:
                lite.set_tensor(details["index"], encoded[details["name"]])
            lite.invoke()
            return [lite.get_tensor(details["index"]) for details in self.given]
        except (RuntimeError, ValueError) as error:
            raise RefusedInput(f"LiteRT could not run {self._name}: {file.reason(error)}.") from error

    def decoded(self, feed: Feed, results: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """The model's outputs, from the file's own."""
        found = {}
        for details, y in zip(self.given, results, strict=True):
            step, zero = details["quantization"]
            y = (y.astype(np.float32) - zero) * np.float32(step) if step else y
            found[details["name"]] = y.transpose(0, 3, 1, 2).copy() if details["name"] in self._transposed else y
        if not self._tail:
            return list(found.values())
        return list(self._tail.run(None, {each.name: {**feed, **found}[each.name] for each in self._tail.get_inputs()}))

    def off_xnnpack(self) -> list[str]:
        """The operators that fall to LiteRT's own, slower kernels."""
        operators, names = self.model.subgraphs[0].operators or [], file.operator_names(self.model)
        makers = {tensor: index for index, each in enumerate(operators) for tensor in each.outputs}
        left = set(range(len(operators)))
        for delegate in self._lite()._get_ops_details()[len(operators) :]:  # each stands for a part of the graph
            pending, edge = list(delegate["outputs"]), set(delegate["inputs"])
            while pending:
                if (tensor := pending.pop()) not in edge and (index := makers.get(tensor)) in left:
                    left.remove(index)
                    pending.extend(operators[index].inputs)
        return [names[index] for index in sorted(left)]


def _onnx_port(each: Any) -> Port:
    element = each.type.removeprefix("tensor(").removesuffix(")")
    return Port(each.name, np.dtype("float32" if element == "float" else element), tuple(each.shape))


class LiteRtRunner(Runner):
    runtime, device = "litert", "CPU"

    def __init__(self, path: Path, options: Options) -> None:
        if (options.device or "cpu").lower() != "cpu":
            raise OctavoError(f'device: Octavo runs LiteRT on the CPU, received "{options.device}". Leave it out.')
        self.path, self.threads, self._lock = path, options.threads or cores(), threading.Lock()
        self._programs: dict[object, Program] = {}
        self._converts = targets.for_file(path).is_onnx
        if self._converts:
            with runtimes.load(path, threads=1) as source:
                self.inputs, self.outputs = source.inputs, source.outputs
        else:
            self.inputs, self.outputs = self.program({}).inputs, self.program({}).outputs

    def program(self, feed: Feed) -> Program:
        """An ONNX model gets a file for each shape that it is fed."""
        shapes = tuple(x.shape for x in feed.values()) if self._converts else ()
        with self._lock:
            if shapes not in self._programs:
                content = _float_file(self.path, feed, shapes) if self._converts else self.path.read_bytes()
                self._programs = {shapes: Program(content, self.path.name, self.threads)}
            return self._programs[shapes]

    def run(self, feed: Feed) -> list[NDArray[Any]]:
        program = self.program(feed)
        return program.decoded(feed, program.invoke(program.encoded(feed)))

    def compile(self, feed: Feed) -> None:
        self.program(feed)

    def time(self, feed: Feed, runs: int) -> list[Lap]:
        """The file alone, as an app would run it."""
        program, laps = self.program(feed), []
        encoded = program.encoded(feed)
        for _ in range(runs):
            start = perf_counter()
            program.invoke(encoded)
            laps.append(Lap((perf_counter() - start) * 1e3))
        return laps

    def for_host(self, feed: Feed) -> tuple[bytes, Feed]:
        return self.program(feed).content, self.program(feed).encoded(feed)

    def close(self) -> None:
        self._programs = {}


def _float_file(path: Path, feed: Feed, shapes: object) -> bytes:
    from octavo.quantizer.backends.litert.backend import float_file

    kept = _kept(files.sha256(path), shapes)
    if not kept:
        kept.append(float_file(path, feed))
    return kept[0]


@lru_cache(maxsize=1)
def _kept(_sha256: str, _shapes: object) -> list[bytes]:
    """Holds the last float file, since one command scores it, times it, and may do so for each file of a search."""
    return []


RUNTIME = Runtime(
    name=LiteRtRunner.runtime,
    title="LiteRT",
    libraries=("ai-edge-litert",),
    load=LiteRtRunner,
    thread_safe=True,
    runs_on_hosts=True,
    is_installed=lambda: find_spec("ai_edge_litert") is not None,
)
