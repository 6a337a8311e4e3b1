"""What the runner and its worker say to each other, as pickles on the worker's own pipes."""

from dataclasses import dataclass
from pathlib import Path

from octavo.runtimes.base import Feed


@dataclass(frozen=True)
class Compile:
    """Loads the JIT at `jit`, or else compiles `model` for the shapes of `feed` and saves it there."""

    model: Path
    jit: Path
    feed: Feed
    tuned: bool


@dataclass(frozen=True)
class Run:
    jit: Path
    feed: Feed


@dataclass(frozen=True)
class Time:
    jit: Path
    feed: Feed
    runs: int


@dataclass(frozen=True)
class Failure:
    reason: str


Request = Compile | Run | Time
