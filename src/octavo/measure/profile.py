"""Where the time goes, read from the graph that the runtime really runs, after its own fusions."""

from collections import defaultdict
from pathlib import Path

from octavo import runtimes
from octavo.config.spec import Frozen
from octavo.core.errors import OctavoError
from octavo.measure.timing import WARMUPS, machine_lock
from octavo.runtimes.base import Feed

RUNS = 9


class OperatorTime(Frozen):
    """All nodes of one operator that compute alike. `ms` is for one run, and `share` goes from 0 to 1."""

    op: str
    integer: bool
    nodes: int
    ms: float
    share: float


class Profile(Frozen):
    """`operators` come slowest first.

    `integer_share` is the share, from 0 to 1, of the multiply-adds in convolutions and matrix products that integer
    kernels do, counting the channels that the runtime pads. It doesn't depend on the clock.
    `integer_time_share` is the share of the time spent on 8-bit data.
    """

    operators: tuple[OperatorTime, ...]
    total_ms: float
    macs: int
    integer_share: float
    integer_time_share: float


def profile(path: Path, feed: Feed | None = None, threads: int = 1, runtime: str = runtimes.DEFAULT) -> Profile:
    """Profiles a model on the CPU; on random inputs at batch 1 unless `feed` is given."""
    asked = runtimes.runtime_named(runtime)
    if asked.profile is None:
        raise OctavoError(f"{asked.title} has no profiler.")
    with machine_lock():
        nodes = asked.profile(path, feed, threads, WARMUPS, RUNS)
    groups: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for node in nodes:
        groups[node.op, node.integer].append(node.ms)
    total, macs = sum(node.ms for node in nodes), sum(node.macs for node in nodes)
    operators = [
        OperatorTime(op=op, integer=integer, nodes=len(times), ms=sum(times), share=sum(times) / (total or 1))
        for (op, integer), times in groups.items()
    ]
    return Profile(
        operators=tuple(sorted(operators, key=lambda operator: -operator.ms)),
        total_ms=total,
        macs=macs,
        integer_share=sum(node.macs for node in nodes if node.integer) / (macs or 1),
        integer_time_share=sum(operator.share for operator in operators if operator.integer),
    )
