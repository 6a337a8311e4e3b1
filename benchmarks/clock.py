"""Times several ways of doing one thing, in turns."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from octavo import runtimes
from octavo.measure.timing import machine_lock

Files = Mapping[str, tuple[Path, str]]  # by name, each with its runtime
Job = Callable[[str, runtimes.Runner], Callable[[], object]]  # from a file's name and its runner, the call to time


def milliseconds(files: Files, job: Job, threads: int = 1, loads: int = 3, runs: int = 8) -> dict[str, float]:
    """The lower quartile of interleaved rounds. Two loads of one file can differ by a tenth, so the best counts."""
    clock = time.process_time if threads == 1 else time.perf_counter  # CPU time is steadier on a shared machine

    def lap(call: Callable[[], object]) -> float:
        call()  # brings a small model back into the caches
        start = clock()
        call()
        return 1e3 * (clock() - start)

    found = []
    for _ in range(loads):
        with ExitStack() as stack:
            calls = [
                job(name, stack.enter_context(runtimes.load(*file, threads=threads, for_timing=True)))
                for name, file in files.items()
            ]
            with machine_lock():
                found.append(np.percentile([list(map(lap, calls)) for _ in range(runs)], 25, axis=0))
    return dict(zip(files, np.min(found, axis=0), strict=True))
