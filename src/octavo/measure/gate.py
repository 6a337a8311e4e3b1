"""Holds what was measured against the gate's limits, and says the outcome in plain words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from octavo.config.spec import Gate, Spec
from octavo.measure.result import Check, Evaluation, Status, Verdict
from octavo.targets import target_of
from octavo.tasks import Metric, metrics, task_type
from octavo.tasks.statistics import UNKNOWN, Estimate

FEWEST_SAMPLES = 10
NEAR_CHANCE = 10.0  # a score below this that can't be told from chance is taken for chance
LEAST_INT8_GAIN = 1.2  # where a CPU multiplies int8 less than this much faster than float, no file is sure to gain
SLOWEST = 0.7  # of float's speed; no CPU excuses a slower file
UNVERIFIED = "Accuracy not verified: it was scored on stand-in photographs, in dB alone."


@dataclass(frozen=True)
class Speed:
    """A speed-up over float, and the CPU that it was timed on. `int8_gain` is that CPU's, where it is known."""

    speedup: Estimate
    cpu_class: str
    int8_gain: float | None = None


@dataclass(frozen=True)
class _Bound:
    """`says` is the finding, with a place for the number, and `advice` is for when it fails."""

    key: str
    value: float
    upper: bool
    says: str
    unit: str
    advice: str = ""


def judge(
    spec: Spec, evaluation: Evaluation, speed: Speed, size_ratio: float, stand_in: bool = False, advice: str = ""
) -> Verdict:
    """A limit fails when the whole interval lies beyond it, passes when the whole lies within, or is undecided.

    `advice` says what to try where too much accuracy is lost.
    """
    checks = [*_finite(evaluation), *_accuracy(spec, evaluation, stand_in, advice), *_enough_samples(evaluation)]
    if spec.quant.mode not in ("weights", "fp16") and target_of(spec.quant).runs_on_cpu:
        checks.append(_speed(spec, speed))
    size = _Bound("max_size", spec.gate.max_size, True, "The file is {} of the float model's size", "")
    checks.append(_check(size, _exactly(size_ratio)))
    return _verdict(checks, evaluation.samples, stand_in)


def judged_metrics(spec: Spec, evaluation: Evaluation, stand_in: bool = False) -> list[Metric]:
    """The task's most telling metrics among those that were measured. Versions are ranked by the first."""
    task, measured = task_type(spec.task), evaluation.quantized.metrics
    with_labels = [metric for metric in task.with_labels if metric.name in evaluation.drops]
    against_float = [metric for metric in task.against_float if metric.name in measured]
    if stand_in:
        gated = (*task.against_float, *(metric for metric in task.reported if metric.limit))
        return [metric for metric in gated if metric.name in measured and metric.holds_on_stand_ins] or against_float
    return with_labels or against_float


def default_limits() -> dict[str, float]:
    """The keys of `gate` that belong to a metric, with their defaults."""
    return {metric.limit.key: metric.limit.default for metric in metrics().values() if metric.limit}


def with_default_limits(gate: Gate) -> Gate:
    """The gate with every metric's key set, as a result records it."""
    return Gate.model_validate(default_limits() | gate.model_dump())


def changed_limits(gate: Gate) -> dict[str, float | None]:
    """The keys that aren't at their defaults, in sorted order."""
    defaults = default_limits() | Gate().model_dump()
    return {key: value for key, value in sorted(gate.model_dump().items()) if value != defaults.get(key)}


def _finite(evaluation: Evaluation) -> list[Check]:
    if not (found := evaluation.not_finite):
        return []
    sentence = (
        f"The file gives NaN or infinity where the float model doesn't, for {found.samples:,} of the "
        f'{evaluation.samples:,} images, such as {found.sample} in the output "{found.output}". '
        "Calibrate on images like that one too, or keep the layers that feed a division or a logarithm in float with "
        "quant.exclude."
    )
    count = _exactly(found.samples)
    return [Check(key="not_finite", limit=0, estimate=count, status="fail", point_passes=False, sentence=sentence)]


def _enough_samples(evaluation: Evaluation) -> list[Check]:
    if evaluation.samples >= FEWEST_SAMPLES:
        return []
    check = Check(
        key="samples",
        limit=FEWEST_SAMPLES,
        estimate=_exactly(evaluation.samples),
        status="undecided",
        point_passes=False,
        sentence=f"No file passes on fewer than {FEWEST_SAMPLES} images.",
        images_needed=FEWEST_SAMPLES,
    )
    return [check]


def _accuracy(spec: Spec, evaluation: Evaluation, stand_in: bool, advice: str) -> list[Check]:
    judged = judged_metrics(spec, evaluation, stand_in)
    if judged[0].name not in evaluation.drops:
        return [_closeness(spec, evaluation, metric, advice) for metric in judged]
    baseline = _baseline(spec, evaluation, judged[0])
    if baseline.status == "fail":
        return [baseline]  # a drop from a wrong baseline says nothing
    return [baseline, *(_drop(spec, evaluation, metric, advice) for metric in judged)]


def _drop(spec: Spec, evaluation: Evaluation, metric: Metric, advice: str) -> Check:
    before, after = (scores.metrics[metric.name].value for scores in (evaluation.reference, evaluation.quantized))
    words = metric.words.capitalize() if metric.words.islower() else metric.words
    says = f"{words} goes from {before:.1f} to {after:.1f}, a drop of {{}}"
    key, value = (metric.limit.key, metric.limit.bound(spec)) if metric.limit else ("max_drop", spec.gate.max_drop)
    return _check(_Bound(key, value, True, says, " points", advice), evaluation.drops[metric.name], evaluation.samples)


def _closeness(spec: Spec, evaluation: Evaluation, metric: Metric, advice: str) -> Check:
    limit, measured = metric.limit, evaluation.quantized.metrics[metric.name]
    assert limit, "a metric that the gate judges against float states its limit"
    unit = metric.unit if metric.unit in ("%", "") else f" {metric.unit}"
    bound = _Bound(limit.key, limit.bound(spec), not metric.higher_is_better, limit.says, unit, advice)
    check = _check(bound, measured, evaluation.samples)
    if measured == UNKNOWN:
        return check.model_copy(update={"sentence": metric.when_unknown, "images_needed": None})
    return check


def _baseline(spec: Spec, evaluation: Evaluation, metric: Metric) -> Check:
    """Without a limit from the user, this one needs no proof to fail: a float model near chance stops the gate."""
    measured = evaluation.reference.metrics[metric.name]
    usual = metric.floor(evaluation.classes) if metric.floor else 0.0
    least = usual if spec.gate.min_float is None else spec.gate.min_float
    says, causes = f"The float model's own {metric.words} is {{}}", _baseline_causes(evaluation)
    check = _check(_Bound("min_float", least, False, says, "", causes), measured, evaluation.samples)
    near_chance = measured.value < usual or (measured.low < usual and measured.value < NEAR_CHANCE)
    if spec.gate.min_float is not None or not (near_chance or evaluation.class_offset):
        return check
    sentence = (
        f"The baseline is wrong: the float model's own {metric.words} is {measured.value:.1f}, near chance "
        f"(gate.min_float is {least:.3g}), so a drop says nothing. {causes}"
    )
    return check.model_copy(
        update={"status": "fail", "point_passes": False, "sentence": sentence, "images_needed": None}
    )


def _baseline_causes(evaluation: Evaluation) -> str:
    if evaluation.class_offset == 1:
        return "Its answers are one above the labels: it seems to have a background class first, as 1,001 classes do."
    if evaluation.class_offset == -1:
        return "Its answers are one below the labels, which seem to count from 1 (1-based): subtract 1 from each."
    return (
        "Likely causes: wrong labels or class order, a background class (1,001 classes), "
        "or wrong preprocessing (size, channels, divide, mean, std)."
    )


def _speed(spec: Spec, speed: Speed) -> Check:
    speedup, target = speed.speedup, target_of(spec.quant)
    advice = "It is slower than float." if speedup.high < 1 else "It is too slow."
    if spec.quant.mode == "dynamic":
        advice += " Dynamic mode seldom suits convolutions: try quant.mode=static."
    check = _check(_Bound("min_speedup", spec.gate.min_speedup, False, "Its speed is {} float's", "×", advice), speedup)

    excuse = None
    if not target.stands_for(speed.cpu_class):
        excuse = (
            f"The file is made for {target.name}, and this CPU is {speed.cpu_class}, so the timing says little of it: "
            'run "octavo bench" on the CPU that it is for.'
        )
    elif speed.int8_gain is not None and speed.int8_gain < LEAST_INT8_GAIN and check.status != "pass":
        excuse = (
            f"This CPU multiplies in int8 at only {speed.int8_gain:.2f}× its speed in float, so that says nothing of "
            'the file: run "octavo bench" where it will be used, or on a CPU with VNNI or Arm\'s dot products.'
        )
    if excuse is None:
        noisy = f"{check.sentence} The timer can't tell: time it on a quiet machine."
        return check.model_copy(update={"sentence": noisy}) if check.status == "undecided" else check
    if check.status == "pass":
        return check.model_copy(update={"sentence": f"{check.sentence} {excuse}"})
    if check.status == "fail" and speedup.high < SLOWEST:
        return check
    sentence = f"{check.sentence.removesuffix(f' {advice}')} {excuse}"
    promising = check.point_passes or speedup.value >= SLOWEST
    return check.model_copy(update={"status": "undecided", "point_passes": promising, "sentence": sentence})


def _check(limit: _Bound, measured: Estimate, samples: int | None = None) -> Check:
    """`samples` is given where more images would narrow the interval."""
    sign = 1 if limit.upper else -1
    best, point, worst = sorted(
        sign * (number - limit.value) for number in (measured.low, measured.value, measured.high)
    )
    status: Status = "pass" if worst <= 0 else "fail" if best > 0 else "undecided"
    needed = None
    if status == "undecided" and samples and point:
        # The interval narrows with the root of the count, until its side towards the limit no longer reaches it.
        needed = _two_digits(samples * ((worst - point if point < 0 else point - best) / point) ** 2)
    finding = limit.says.format(f"{measured.value:.2f}{limit.unit}")
    interval = f" (95% interval {measured.low:.2f} to {measured.high:.2f})" if measured.low < measured.high else ""
    relation = {"pass": "within", "fail": "beyond", "undecided": "too close to"}[status]
    sentence = f"{finding}{interval}, {relation} the limit of {limit.value:.3g} (gate.{limit.key})."
    return Check(
        key=limit.key,
        limit=limit.value,
        estimate=measured,
        status=status,
        point_passes=point <= 0,
        sentence=f"{sentence} {limit.advice}".strip() if status == "fail" else sentence,
        images_needed=needed,
    )


def _verdict(checks: Sequence[Check], samples: int, stand_in: bool) -> Verdict:
    failed = [check for check in checks if check.status == "fail"]
    open_ = [check for check in checks if check.status == "undecided"]
    promising = all(check.point_passes for check in checks)
    needed = None if failed else max((check.images_needed or 0 for check in open_), default=0) or None
    if failed:
        summary = "Fails the gate. " + " ".join(check.sentence for check in failed)
    elif open_:
        summary = " ".join([_standing(open_, promising), *(check.sentence for check in open_)])
        if any(check.key != "min_speedup" for check in open_):
            summary += f" A sample of {samples:,} images is too small to tell"
            summary += f"; about {needed:,} would do." if needed else "."
    else:
        summary = "Passes the gate. " + " ".join(c.sentence for c in checks if c.key not in ("min_float", "max_size"))
    return Verdict(
        status="fail" if failed else "undecided" if open_ else "pass",
        eligible=not failed and promising and not stand_in,
        verified=not stand_in,
        summary=f"{summary} {UNVERIFIED}" if stand_in else summary,
        reasons=(*(check.sentence for check in failed or open_), *([UNVERIFIED] if stand_in else [])),
        checks=tuple(checks),
        images_needed=needed,
    )


def _standing(undecided: Sequence[Check], promising: bool) -> str:
    if any(check.key == "samples" for check in undecided):
        return "Undecided."
    if not promising:
        return "Undecided, and beyond a limit as measured."
    if any(check.key == "min_speedup" and check.estimate.value < check.limit for check in undecided):
        return "Undecided, since this CPU can't show its speed, and within every other limit as measured."
    return "Undecided, and within every limit as measured."


def _exactly(value: float) -> Estimate:
    return Estimate(value=value, low=value, high=value)


def _two_digits(count: float) -> int:
    step: int = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step
