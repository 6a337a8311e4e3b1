"""Which of a sweep's files are worth having, and which one to ship."""

from collections.abc import Sequence
from dataclasses import dataclass

from octavo.measure.result import Result
from octavo.metrics.statistics import Estimate
from octavo.tracking.registry.rule import beats
from octavo.tracking.runs.measurement import Measurement


@dataclass(frozen=True)
class Trial:
    """One model at one combination of the grid, and its registered version. A sweep on Ray has no DVC experiment."""

    settings: tuple[str, ...]
    result: Result
    version: int
    experiment: str | None = None


@dataclass(frozen=True)
class Ranking:
    """Trials that can be compared: one model, scored on the same images. The best score comes first."""

    trials: tuple[Trial, ...]
    pareto_front: tuple[Trial, ...]
    recommended: Trial | None
    why: str


def rank(trials: Sequence[Trial]) -> list[Ranking]:
    groups: dict[tuple[str, str, str], list[Trial]] = {}
    for trial in trials:
        result = trial.result
        groups.setdefault((result.name, result.evaluation_data.sha256, result.metric), []).append(trial)
    return [_rank(group) for group in groups.values()]


def pareto(costs: Sequence[tuple[float, ...]]) -> list[int]:
    """The indices of the rows that no other matches in every cost and undercuts in one."""

    def dominated(row: tuple[float, ...]) -> bool:
        return any(other != row and all(a <= b for a, b in zip(other, row, strict=True)) for other in costs)

    return [index for index, row in enumerate(costs) if not dominated(row)]


def _rank(group: list[Trial]) -> Ranking:
    # A speed-up is timed beside the float model, so it holds where the machine's load has changed between trials.
    paired = len({(s.float_sha256, s.timing) for s in (Measurement.of(trial.result) for trial in group)}) == 1

    def costs(trial: Trial) -> tuple[float, float, float]:
        measurement = Measurement.of(trial.result)
        time = -measurement.speedup if paired else measurement.image_ms
        error = -measurement.score if measurement.higher_is_better else measurement.score
        return error, time, trial.result.quantized.bytes

    trials = tuple(sorted(group, key=costs))
    pareto_front = tuple(trials[index] for index in pareto([costs(trial) for trial in trials]))
    eligible = [trial for trial in trials if trial.result.verdict.eligible]
    if not eligible:
        why = f"no file may be champion. The best scoring: {trials[0].result.verdict.summary}"
        return Ranking(trials, pareto_front, None, why)
    # Each is held against the best score, so that a chain of small steps can't walk away from it.
    best = eligible[0]
    duels = [(trial, *_duel(trial.result, best.result, paired)) for trial in eligible[1:]]
    if not (winners := [(trial, why) for trial, wins, why in duels if wins]):
        why = "it scores best of the files that the gate allows, and none as good is faster."
        return Ranking(trials, pareto_front, best, why)
    chosen, why = min(winners, key=lambda winner: costs(winner[0])[1])
    return Ranking(trials, pareto_front, chosen, f"it {why}.")


def _duel(trial: Result, best: Result, paired: bool) -> tuple[bool, str]:
    """Each was timed beside its float model, so their ratio is as uncertain as both speed-ups together."""
    ours, theirs, a, b = Measurement.of(trial), Measurement.of(best), trial.speedup, best.speedup
    ratio = a.value / b.value if paired else theirs.image_ms / ours.image_ms
    low = ratio * (a.low / a.value) * (b.value / b.high)
    high = ratio * (a.high / a.value) * (b.value / b.low) if b.low else float("inf")
    speedup = Estimate(value=ratio, low=low, high=high)
    return beats(ours, theirs, "the best scoring file that the gate allows", speedup=lambda: speedup)
