"""How numbers and findings are put, alike on the page, in the plots and in the terminal."""

from dataclasses import dataclass

from octavo import runtimes
from octavo.measure.result import Check, Estimate, Result, Trial
from octavo.measure.status import TITLES
from octavo.tasks import metric_named

MAX_CLASSES = 12
MAX_LAYERS = 10
MAX_OPERATORS = 8


def metric_name(metric: str) -> str:
    return metric_named(metric).words


def runtime_name(runtime: str) -> str:
    """A stored result may name a runtime that this release lacks."""
    return runtimes.runtime_named(runtime).title if runtime in runtimes.RUNTIMES else runtime


def score(value: float, metric: str) -> str:
    return metric_named(metric).show(value)


def signed(value: float, metric: str) -> str:
    """A change in a metric, without its unit."""
    decimals = metric_named(metric).decimals
    return f"{value:+.{decimals}f}".replace("-", "−") if round(value, decimals) else f"{0:.{decimals}f}"


def change_unit(metric: str) -> str:
    unit = metric_named(metric).unit
    return "points" if unit == "%" else unit


def duration(ms: float) -> str:
    if ms < 0.9995:
        return f"{ms * 1e3:.3g} µs"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1e3:,.2f} s"


def size(count: int) -> str:
    return f"{count / 1e3:.3g} kB" if count < 999_500 else f"{count / 1e6:,.{2 if count < 1e7 else 1}f} MB"


def change(drop: Estimate) -> Estimate:
    """A drop from float as a change, where a loss is negative."""
    return Estimate(value=-drop.value, low=-drop.high, high=-drop.low)


def check_title(check: Check) -> str:
    return TITLES[check.status]


def outcome(trial: Trial) -> str:
    return "chosen" if trial.chosen else "kept the limits" if trial.keeps_limits else "missed a limit"


def notes(result: Result) -> list[str]:
    """What the reader must know beside the verdict, each thing once."""
    data = [images.note for images in (result.calibration_data, result.evaluation_data) if images]
    errors = [part.error for part in result.evaluations] + [part.error for part in result.benchmarks]
    judged = runtime_name(result.evaluation.runtime)
    disagreements = [
        f"{runtime_name(evaluation.runtime)} and {judged} don't agree on the quantized file's outputs."
        for evaluation in result.evaluations
        if evaluation.agrees is False
    ]
    found = dict.fromkeys(note for note in (*result.notes, *data, *errors, *disagreements) if note)
    return [
        note for note in found if not any(note in other for other in (result.verdict.summary, *found.keys() - {note}))
    ]


@dataclass(frozen=True)
class ClassScore:
    name: str
    reference: float
    quantized: float
    higher_is_better: bool

    @property
    def change(self) -> float:
        return self.quantized - self.reference

    @property
    def loss(self) -> float:
        return -self.change if self.higher_is_better else self.change


def classes(result: Result) -> list[ClassScore]:
    """The classes that both models were scored on, those that lost most first."""
    before, after = result.evaluation.reference.per_class, result.evaluation.quantized.per_class
    rows = [ClassScore(name, before[name], after[name], result.higher_is_better) for name in before if name in after]
    return sorted(rows, key=lambda row: -row.loss)


def full_scale(result: Result) -> float:
    """The score at which a class's bar is full."""
    if metric_named(result.metric).unit == "%":
        return 100
    return max((max(row.reference, row.quantized) for row in classes(result)), default=0) or 1
