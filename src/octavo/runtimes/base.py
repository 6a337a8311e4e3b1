"""What every runtime offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.runtimes.machine import Machine
from octavo.targets import Target

Feed = Mapping[str, Array]


class CannotRun(OctavoError):
    """This runtime can't run this model: it lacks an operator, crashed, hung or gave wrong answers."""


class RefusedInput(CannotRun):
    """The model loaded, and failed on this input. One of another shape may do."""


@dataclass(frozen=True)
class Port:
    """An input or output. A size is a number, the name of a free size, or None where it is unknown."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


def is_channels_last(shape: Sequence[int | str | None]) -> bool:
    """Whether four axes are NHWC. Where either would fit, they are NCHW."""
    return shape[1] not in (1, 3) and shape[3] in (1, 3)


@dataclass(frozen=True)
class Options:
    """How to load a file."""

    device: str | None = None
    threads: int | None = None  # by default, every core that the process may use
    beam: int = 0  # the width of a JIT's search for kernels
    target: Target | None = None  # by default, the one that the file's metadata names
    # A file is scored with the answers that its target gives, which can take slower kernels on this CPU.
    # For timing, it gets the kernels that any other program would get here.
    for_timing: bool = False
    warns: bool = True  # where this CPU is not one that the file was made for


@dataclass(frozen=True)
class Lap:
    """One timed run. `enqueue_ms` is the part before the wait for the device, where a runtime tells them apart."""

    total_ms: float
    enqueue_ms: float | None = None


@dataclass(frozen=True)
class Program:
    """What a compiling runtime made of a model. `cached` means that it was compiled by an earlier run."""

    kernels: int
    flops: int
    warmup_s: float
    cached: bool
    file: Path


@dataclass(frozen=True)
class Kernel:
    """A node of the graph that a runtime really runs, with its multiply-adds and its median time."""

    op: str
    integer: bool
    macs: int
    ms: float


class Runner(ABC):
    """A loaded model. Outputs are the caller's own: a later run never changes them."""

    path: Path
    runtime: str
    device: str
    threads: int
    float_type: str | None = None  # of its float layers, where the runtime chooses that; known once it has run
    host: Machine | None = None  # where it runs, if that is another machine
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @abstractmethod
    def run(self, feed: Feed) -> list[Array]:
        """The outputs, in the order of `self.outputs`."""

    def time(self, feed: Feed, runs: int) -> list[Lap]:
        """Times consecutive runs on one input."""
        laps = []
        for _ in range(runs):
            start = perf_counter()
            self.run(feed)
            laps.append(Lap((perf_counter() - start) * 1e3))
        return laps

    def compile(self, feed: Feed) -> Program | None:
        """Gets ready for inputs of these shapes. None where the runtime compiles nothing."""
        return None

    def for_host(self, feed: Feed) -> tuple[bytes, Feed]:
        """The file and the feed as the runtime's own library takes them, for a machine that has no Octavo."""
        return self.path.read_bytes(), feed

    @abstractmethod
    def close(self) -> None:
        """Frees the model's memory and processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# From a file, a feed, and the numbers of threads, warm-up runs and timed runs, to the kernels in their order.
# Without a feed, it runs on random inputs with free sizes set to 1.
Profiler = Callable[[Path, Feed | None, int, int, int], list[Kernel]]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A library that runs model files. `name` is the value of `--runtime`, and `title` is for prose."""

    name: str
    title: str
    # The installed packages whose versions can change its scores or timings.
    libraries: tuple[str, ...]
    load: Callable[[Path, Options], Runner]
    profile: Profiler | None = None
    # Whether several threads may call one runner's `run` at once.
    thread_safe: bool = False
    # Whether it compiles a model with a JIT, and so takes `--beam` and `--save-jit`.
    has_jit: bool = False
    # Whether `remote/worker.py` can time it on another machine.
    runs_on_hosts: bool = False
    is_installed: Callable[[], bool] = lambda: True
    # The devices that it has on this machine, in lower case.
    devices: Callable[[], Collection[str]] = lambda: ("cpu",)
