"""How numbers and findings are put, alike on the page, in the plots and in the terminal."""

import math
from dataclasses import dataclass

from octavo import runtimes
from octavo.measure.layers import Layer
from octavo.measure.result import Check, Figure, Result, Trial
from octavo.measure.status import TITLES
from octavo.metrics.statistics import Estimate
from octavo.tasks import metric_named, task_named

WORST_FIRST = ("fail", "undecided", "pass")
MAX_CLASSES = 12
MAX_LAYERS = 10
MAX_OPERATORS = 8


def metric_name(metric: str, result: Result | None = None) -> str:
    """In the words of the result's task: beside masks, `map` is the box mAP."""
    return metric_named(metric, result.spec.task if result else None).words


def judged(result: Result) -> dict[str, Check | None]:
    """The metrics that the gate judged, each with its check, and first the one that decided."""
    checks = [check for check in result.verdict.checks if check.key != "min_float"]
    found: dict[str, Check | None] = {}
    for check in sorted(checks, key=lambda check: (WORST_FIRST.index(check.status), check.point_passes)):
        if metric := check.metric or _metric_with(check.estimate, result):
            found.setdefault(metric, check)
    return found or {result.metric: None}


def _metric_with(estimate: Estimate, result: Result) -> str | None:
    """The checks of earlier releases name no metric, but hold its figure."""
    evaluation, scoring = result.evaluation, task_named(result.spec.task).scoring
    tables = (evaluation.drops, evaluation.expected_drops, evaluation.quantized.metrics)
    names = [result.metric, *(metric.name for metric in (*scoring.with_labels, *scoring.against_float))]
    return next((name for table in tables for name in names if table.get(name) == estimate), None)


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
    if trial.chosen:
        return "chosen" if trial.keeps_limits else "chosen, but missed"
    return "kept the limits" if trial.keeps_limits else "missed a limit"


def trial_figure(trial: Trial, result: Result) -> Figure:
    """The figure that decided the trial. Earlier releases stored only its score against the float model."""
    if trial.deciding:
        return trial.deciding
    metric = metric_named(trial.metric, result.spec.task)
    key, limit = (f"gate.{metric.limit.key}", metric.limit.bound(result.spec)) if metric.limit else ("", math.nan)
    score, upper = trial.score, not metric.higher_is_better
    return Figure(key=key, words=metric.words, estimate=score, judged=score.value, limit=limit, upper=upper)


def figure_in_words(figure: Figure) -> str:
    """Such as "flips 9.4 (7.1 to 12), judged as 10.7; at most 15"."""
    found = figure.estimate
    interval = f" ({found.low:.4g} to {found.high:.4g})" if found.low < found.high else ""
    judged_as = f", judged as {figure.judged:.4g}" if figure.judged != found.value else ""
    limit = f"at {'most' if figure.upper else 'least'} {figure.limit:.4g}"
    return f"{figure.words} {found.value:.4g}{interval}{judged_as}; {limit}"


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
    count: int | None  # of its images or objects; earlier releases stored none

    @property
    def change(self) -> float:
        return self.quantized - self.reference

    @property
    def loss(self) -> float:
        return -self.change if self.higher_is_better else self.change


def classes(result: Result) -> list[ClassScore]:
    """The classes that both models were scored on, those that lost most first."""
    before, after = result.evaluation.reference.per_class, result.evaluation.quantized.per_class
    counts, direction = result.evaluation.reference.class_counts, result.higher_is_better
    sizes = {name: counts.get(name, 0) if counts else None for name in before if name in after}
    rows = [ClassScore(name, before[name], after[name], direction, size) for name, size in sizes.items()]
    return sorted(rows, key=lambda row: -row.loss)


def counted(result: Result) -> str:
    """What a class's count is of."""
    return task_named(result.spec.task).display.counted


def worst_layers(result: Result) -> list[Layer]:
    """Those that lose most, each once. Earlier releases listed a node again for each layer that was made of it."""
    merged: dict[str, Layer] = {}
    for layer in result.layers:
        first = merged.get(layer.name)
        merged[layer.name] = first.model_copy(update={"loss": first.loss + layer.loss}) if first else layer
    return sorted((layer for layer in merged.values() if layer.loss), key=lambda layer: -layer.loss)[:MAX_LAYERS]


def full_scale(result: Result) -> float:
    """The score at which a class's bar is full."""
    if metric_named(result.metric).unit == "%":
        return 100
    return max((max(row.reference, row.quantized) for row in classes(result)), default=0) or 1
