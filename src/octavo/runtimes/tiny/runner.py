"""tinygrad as a runner: compiled once for each file and input shapes, kept on disk, and checked before use."""

import hashlib
import logging
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnx

from octavo.core.arrays import Array
from octavo.core.cache import cache_dir
from octavo.core.files import sha256
from octavo.runtimes.base import CannotRun, Feed, Lap, Options, Program, Runner, Runtime
from octavo.runtimes.feeds import scrambled
from octavo.runtimes.ort.runner import exact_runner
from octavo.runtimes.tiny.agreement import disagreement
from octavo.runtimes.tiny.messages import Compile, Request, Run, Time
from octavo.runtimes.tiny.process import CLANG_DEVICES, Worker, WorkerError, cpu_key, target

log = logging.getLogger(__name__)

TIME_LIMIT_S = 600.0
BEAM_TIME_LIMIT_S = 6 * 3600.0
CACHE_BYTES = 2 << 30


class TinygradRunner(Runner):
    runtime = "tinygrad"

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.beam = path, options.beam
        self.device = (options.device or "CPU").upper()
        self.tuned = self.device in CLANG_DEVICES and not self.beam
        self.threads_asked = options.threads or 1
        self.threads = self.worker_threads = self.threads_asked if self.tuned else 1
        self.time_limit_s = BEAM_TIME_LIMIT_S if self.beam else TIME_LIMIT_S
        self.reference = exact_runner(path)
        self.inputs, self.outputs = self.reference.inputs, self.reference.outputs
        self.hashes, self.precision = survey(path)
        self.folder = cache_dir() / "tinygrad"
        self.programs: dict[tuple[tuple[int, ...], ...], Program] = {}
        self.worker: Worker | None = None

    def run(self, feed: Feed) -> list[Array]:
        """A batch smaller than one already compiled is padded, which is far cheaper than compiling again."""
        rows, full = self._pad(feed)
        outputs: list[Array] = self._ask(Run(self.compile(full).file, full))
        return [output[:rows] for output in outputs] if rows else outputs

    def time(self, feed: Feed, runs: int) -> list[Lap]:
        laps: list[Lap] = self._ask(Time(self.compile(feed).file, dict(feed), runs))
        return laps

    def compile(self, feed: Feed) -> Program:
        shapes = tuple(feed[port.name].shape for port in self.inputs if port.name in feed)
        if shapes not in self.programs:
            self.programs[shapes] = self._compile(dict(feed), self.folder / f"{self._key(shapes)}.jit")
        return self.programs[shapes]

    def close(self) -> None:
        self.reference.close()
        if self.worker:
            self.worker.close()
            self.worker = None

    def _compile(self, feed: Feed, jit: Path) -> Program:
        self.reference.run(feed)  # first, since it explains a wrong input better, and sooner
        feed = scrambled(feed, seed=1)  # a blank image would pass the checks even if the replay were stale
        if not jit.exists():
            log.info("Compiling %s for tinygrad; later runs find it in the cache.", self.path.name)
        start = perf_counter()
        kernels, flops, self.threads, cached = self._ask(Compile(self.path.absolute(), jit, feed, self.tuned))
        if self.threads != self.threads_asked:
            log.warning("tinygrad runs %s on one thread, not the %d asked for.", self.path.name, self.threads_asked)
        warmup_s = perf_counter() - start
        if fault := disagreement(self.reference, feed, self._ask(Run(jit, feed)), self.precision):
            jit.unlink(missing_ok=True)
            raise CannotRun(f"tinygrad can't run {self.path.name}: {fault}. Use ONNX Runtime for this file.")
        trim(self.folder, jit, CACHE_BYTES)
        log.debug("%s: tinygrad %s on %s, %d kernels", self.path.name, version("tinygrad"), self.device, kernels)
        return Program(kernels, flops, warmup_s, cached, jit)

    def _key(self, shapes: object) -> str:
        code = [sha256(module) for module in sorted(Path(__file__).parent.glob("*.*"))]
        parts = (self.hashes, shapes, target(self.device), self.beam, self.worker_threads, version("tinygrad"))
        return hashlib.sha256(repr((parts, code, cpu_key())).encode()).hexdigest()

    def _pad(self, feed: Feed) -> tuple[int | None, Feed]:
        """The feed's rows and the feed grown to a compiled batch; or None and the feed as it is."""
        batch = {port.shape[:1] for port in (*self.inputs, *self.outputs)}
        batched = len(batch) == 1 and [type(size) for size in batch.pop()] == [str]
        if batched and set(feed) == {port.name for port in self.inputs}:
            given = [feed[port.name].shape for port in self.inputs]
            for shapes in sorted(self.programs):
                if all(a[1:] == b[1:] and a[:1] <= b[:1] for a, b in zip(given, shapes, strict=True)):
                    # Repeated rows leave a range taken over the whole batch as it was.
                    pairs = zip(self.inputs, shapes, strict=True)
                    return given[0][0], {port.name: np.resize(feed[port.name], shape) for port, shape in pairs}
        return None, dict(feed)

    def _ask(self, request: Request) -> Any:
        try:
            self.worker = self.worker or Worker(self.device, self.beam, self.worker_threads, self.folder)
            return self.worker.ask(request, self.time_limit_s)
        except WorkerError as error:
            raise CannotRun(f"tinygrad can't run {self.path.name}: {error}.") from error


RUNTIME = Runtime(
    name=TinygradRunner.runtime,
    title="tinygrad",
    libraries=("tinygrad", "onnxruntime"),  # its answers are checked against ONNX Runtime's
    load=TinygradRunner,
    has_jit=True,
)


def survey(path: Path) -> tuple[list[str], str]:
    """The hashes of a model's files, external data included, and the coarsest precision in its graph."""
    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    beside = {entry.value for tensor in graph.initializer for entry in tensor.external_data if entry.key == "location"}
    hashes = [sha256(path), *(sha256(path.parent / name) for name in sorted(beside))]
    if any(node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear")) for node in graph.node):
        return hashes, "8-bit"
    half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    return hashes, "float16" if half else "float32"


def trim(folder: Path, used: Path, limit: int) -> None:
    """Deletes the JITs that were used longest ago, until the rest fit."""
    with suppress(OSError):  # another process is trimming too, or the cache is read-only
        used.touch()
        for jit in sorted(folder.glob("[!.]*.jit"), key=lambda jit: -jit.stat().st_mtime):
            limit -= jit.stat().st_size
            if limit < 0 and jit != used:
                jit.unlink()
