"""Latency, timed in interleaved rounds so that a busy machine slows every model alike."""

import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from octavo.config.spec import Frozen
from octavo.core.locks import exclusive
from octavo.runtimes.base import Feed, Lap, Program, Runner
from octavo.runtimes.machine import Machine

WARMUPS = 3
ROUNDS = 20
ROUND_MS = 50  # about what one model takes of one round, where the number of runs is left to us
MAX_RUNS_A_ROUND = 200


class Timing(Frozen):
    """One model on one runtime. Times are for a whole batch, and `throughput` is in images a second.

    `rounds_ms` holds each round's median. Models that were timed together have paired rounds.
    The fields from `enqueue_ms` to `jit_cached` are tinygrad's.
    """

    model: str
    runtime: str
    device: str
    threads: int
    batch: int
    runs: int
    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    throughput: float
    rounds_ms: tuple[float, ...]
    enqueue_ms: float | None = None
    kernels: int | None = None
    warmup_s: float | None = None
    jit_cached: bool | None = None
    flops: int | None = None
    gflops: float | None = None
    gflops_needed: float | None = None
    precision: str | None = None  # of the float layers, where the runtime has a choice
    host: Machine | None = None  # where it was timed, if not on the machine that ran Octavo

    @property
    def setting(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        device = f"{self.device} in {self.precision}" if self.precision else self.device
        return f"{self.runtime} ({device}, {threads}, batch {self.batch})"


class Untimed(Frozen):
    """A model that a runtime can't run, and why."""

    model: str
    runtime: str
    error: str


def machine_lock() -> AbstractContextManager[None]:
    """Held while timing, by every Octavo process of every user on this machine."""
    shared = Path("/tmp")  # not TMPDIR, which differs from one user or job to the next
    folder = shared if os.access(shared, os.W_OK) else Path(tempfile.gettempdir())
    return exclusive(folder / "octavo-timing.lock", "Waiting for another Octavo process to finish its timing.")


def interleave(runners: Sequence[Runner], feeds: Sequence[Feed], runs: int | None = None) -> list[Timing]:
    """Times each runner on its feed `runs` times, or else for about a second and at least 20 times."""
    pairs = list(zip(runners, feeds, strict=True))
    programs = [runner.compile(feed) for runner, feed in pairs]
    with machine_lock():
        pace = [min(lap.total_ms for lap in runner.time(feed, WARMUPS)) for runner, feed in pairs]
        plans = [plan_rounds(runs, ms) for ms in pace]
        rounds: list[list[list[Lap]]] = [[] for _ in pairs]
        for number in range(min(runs or ROUNDS, ROUNDS)):
            # Turning the order round keeps a drift, or a neighbour's cache, from favouring one model.
            for index in range(len(pairs))[:: -1 if number % 2 else 1]:
                rounds[index].append(runners[index].time(feeds[index], plans[index][number]))
    return [_summarize(*pair, laps, program) for pair, laps, program in zip(pairs, rounds, programs, strict=True)]


def plan_rounds(runs: int | None, run_ms: float) -> list[int]:
    """How many runs each round takes."""
    runs = runs or ROUNDS * min(math.ceil(ROUND_MS / max(run_ms, 1e-3)), MAX_RUNS_A_ROUND)
    return [len(part) for part in np.array_split(np.arange(runs), min(runs, ROUNDS))]


def _summarize(runner: Runner, feed: Feed, rounds: list[list[Lap]], program: Program | None) -> Timing:
    laps = [lap for laps in rounds for lap in laps]
    times = np.array([lap.total_ms for lap in laps])
    enqueues = [lap.enqueue_ms for lap in laps if lap.enqueue_ms is not None]
    p50, p90, p99 = np.percentile(times, [50, 90, 99])
    batch = next((value.shape[0] for value in feed.values() if value.ndim > 1), 1)
    return Timing(
        model=runner.path.name,
        runtime=runner.runtime,
        device=runner.device,
        threads=runner.threads,
        batch=batch,
        precision=runner.float_type,
        host=runner.host,
        runs=len(laps),
        mean_ms=float(times.mean()),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        throughput=batch * 1e3 / float(times.mean()),
        rounds_ms=tuple(float(np.median([lap.total_ms for lap in laps])) for laps in rounds),
        enqueue_ms=float(np.median(enqueues)) if enqueues else None,
        kernels=program.kernels if program else None,
        warmup_s=program.warmup_s if program else None,
        jit_cached=program.cached if program else None,
        flops=program.flops if program else None,
        gflops=program.flops / p50 / 1e6 if program else None,
    )
