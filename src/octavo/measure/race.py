"""The result of a race: the ways to run one model on one machine, fastest first."""

from pathlib import Path

from octavo.config.spec import Frozen
from octavo.measure.result import Images
from octavo.measure.status import Status
from octavo.measure.timing import Timing
from octavo.metrics.statistics import Estimate
from octavo.runtimes.machine import Machine


class Row(Frozen):
    """One file on one runtime. `target` is None for float, and `ms` is the median time.

    `verdict` judges accuracy alone, against the float32 model, and `reasons` holds the checks that didn't pass.
    `findings` says what was measured for each limit. `keeps_limits` says that the row may win. `speedup` is over the
    float32 model on the default runtime.
    """

    runtime: str
    target: str | None
    file: Path
    ms: float
    verdict: Status
    keeps_limits: bool
    reasons: tuple[str, ...]
    findings: tuple[str, ...]
    score: Estimate | None  # None where it would compare the float32 model with itself
    speedup: Estimate
    bytes: int
    timing: Timing


class LeftOut(Frozen):
    """An entry that is not installed, failed, or was too slow to win."""

    runtime: str
    target: str | None
    reason: str


class Race(Frozen):
    """`winner` is the fastest row that keeps the gate's accuracy limits, or else the float32 model.

    `summary` is the answer in a sentence, `code` is Python that runs the winner, and `metric` names the rows' score.
    """

    winner: Row
    rows: tuple[Row, ...]
    left_out: tuple[LeftOut, ...]
    summary: str
    code: str
    plot: Path
    task: str | None
    metric: str
    machine: Machine
    evaluation_data: Images
    notes: tuple[str, ...]
