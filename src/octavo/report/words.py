"""How numbers and findings are put, alike on the page, in the plots and in the terminal."""

from dataclasses import dataclass

from octavo import runtimes
from octavo.measure.result import METRICS, Estimate, Evaluation, Result

STATUS = {"pass": "Passes", "fail": "Fails", "undecided": "Undecided"}
MAX_CLASSES = 12
MAX_LAYERS = 10
MAX_OPERATORS = 8


def metric_name(metric: str) -> str:
    return METRICS.get(metric, (metric, ""))[0]


def runtime_name(runtime: str) -> str:
    """A stored result may name a runtime that this release lacks."""
    return runtimes.runtime_named(runtime).title if runtime in runtimes.RUNTIMES else runtime


def score(value: float, metric: str) -> str:
    unit = METRICS.get(metric, (metric, ""))[1]
    return f"{value:.1f}%" if unit == "%" else f"{value:.{2 if unit == 'px' else 1}f} {unit}".strip()


def signed(value: float) -> str:
    return f"{value:+.1f}".replace("-", "−") if round(value, 1) else "0.0"


def duration(ms: float) -> str:
    if ms < 0.9995:
        return f"{ms * 1e3:.3g} µs"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1e3:,.2f} s"


def size(count: int) -> str:
    return f"{count / 1e3:.3g} kB" if count < 999_500 else f"{count / 1e6:,.{2 if count < 1e7 else 1}f} MB"


def change(drop: Estimate) -> Estimate:
    """A drop from float as a change, where a loss is negative."""
    return Estimate(value=-drop.value, low=-drop.high, high=-drop.low)


def status(result: Result) -> str:
    """The verdict in a word or two. A file scored on stand-in images has not passed on accuracy."""
    verdict = result.verdict
    return "Not verified" if verdict.status != "fail" and not verdict.verified else STATUS[verdict.status]


def tone(result: Result) -> str:
    verdict = result.verdict
    return "undecided" if verdict.status == "pass" and not verdict.verified else verdict.status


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

    @property
    def change(self) -> float:
        return self.quantized - self.reference


def classes(evaluation: Evaluation) -> list[ClassScore]:
    """The classes that both models were scored on, those that lost most first."""
    before, after = evaluation.reference.per_class, evaluation.quantized.per_class
    return sorted(
        (ClassScore(name, before[name], after[name]) for name in before if name in after), key=lambda c: c.change
    )
