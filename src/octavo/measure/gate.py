"""Holds what was measured against the gate's limits, and says the outcome in plain words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from octavo.config.spec import Spec
from octavo.measure.result import METRICS, Check, Estimate, Evaluation, Status, Verdict

MIN_MAP = 5.0
MAX_CHANCE_LIMIT = 60.0
NEAR_CHANCE = 10.0  # a top-1 below this that can't be told from chance is taken for chance
UNVERIFIED = "Accuracy not verified: it was scored on stand-in photographs, in dB alone."


@dataclass(frozen=True)
class Limit:
    """`says` is the finding, with a place for the number, and `advice` is for when it fails."""

    key: str
    bound: float
    upper: bool
    says: str
    unit: str
    advice: str = ""


def judge(spec: Spec, evaluation: Evaluation, speedup: Estimate, size_ratio: float, stand_in: bool = False) -> Verdict:
    """A limit fails when the whole interval lies beyond it, passes when the whole lies within, or is undecided."""
    checks = _accuracy(spec, evaluation, stand_in)
    if spec.quant.mode not in ("weights", "fp16") and spec.quant.target != "accelerator":
        checks.append(_speed(spec, speedup))
    size = Limit("max_size", spec.gate.max_size, True, "The file is {} of the float model's size", "")
    checks.append(_check(size, Estimate(value=size_ratio, low=size_ratio, high=size_ratio)))
    return _verdict(checks, evaluation.samples, stand_in)


def ranking_metric(evaluation: Evaluation, stand_in: bool = False) -> str:
    """The most telling of the metrics that were measured. On stand-in images, only dB match those of real ones."""
    order = ("top1", "map", "flips", "agreement", "drift_px", "sqnr_db")
    return next(name for name in (("sqnr_db",) if stand_in else ()) + order if name in evaluation.quantized.metrics)


def _accuracy(spec: Spec, evaluation: Evaluation, stand_in: bool) -> list[Check]:
    gate, metric = spec.gate, ranking_metric(evaluation, stand_in)
    measured, advice = evaluation.quantized.metrics[metric], _accuracy_advice(spec)
    if metric in evaluation.drops:
        baseline = _baseline(spec, evaluation, metric)
        if baseline.status == "fail":
            return [baseline]  # a drop from a wrong baseline says nothing
        before = evaluation.reference.metrics[metric].value
        says = f"{_name(metric)} goes from {before:.1f} to {measured.value:.1f}, a drop of {{}}"
        drop = Limit("max_drop", gate.max_drop, True, says, " points", advice)
        return [baseline, _check(drop, evaluation.drops[metric], evaluation.samples)]

    width = spec.preprocess.size[1] if spec.preprocess.size else 0
    key, bound, upper, says, unit = {
        "flips": ("max_flips", gate.max_flips, True, "The answer changes on {} of the images", "%"),
        "agreement": ("min_agreement", gate.min_agreement, False, "mAP50 against the float model's boxes is {}", ""),
        "drift_px": ("max_drift", gate.max_drift * width / 100, True, "Points drift by {}", " px"),
        "sqnr_db": ("min_sqnr", gate.min_sqnr, False, "The worst output's signal to noise is {}", " dB"),
    }[metric]
    check = _check(Limit(key, bound, upper, says, unit, advice), measured, evaluation.samples)
    if metric == "agreement" and (measured.value, measured.high) == (0, 100):
        sentence = "The float model finds next to nothing in these images. Check the preprocessing and the decoder."
        check = check.model_copy(update={"sentence": sentence, "images_needed": None})
    return [check]


def _baseline(spec: Spec, evaluation: Evaluation, metric: str) -> Check:
    """Without a limit from the user, this one needs no proof to fail: a float model near chance stops the gate."""
    measured = evaluation.reference.metrics[metric]
    usual = MIN_MAP if metric == "map" else min(MAX_CHANCE_LIMIT, 3 * 100 / (evaluation.classes or 1))
    bound = usual if spec.gate.min_float is None else spec.gate.min_float
    says = f"The float model's own {METRICS[metric][0]} is {{}}"
    check = _check(
        Limit("min_float", bound, False, says, "", _baseline_causes(evaluation)), measured, evaluation.samples
    )
    near_chance = measured.value < usual or (measured.low < usual and measured.value < NEAR_CHANCE)
    if spec.gate.min_float is not None or not (near_chance or evaluation.class_offset):
        return check
    sentence = (
        f"The baseline is wrong: the float model's own {METRICS[metric][0]} is {measured.value:.1f}, near chance "
        f"(gate.min_float is {bound:.3g}), so a drop says nothing. {_baseline_causes(evaluation)}"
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


def _accuracy_advice(spec: Spec) -> str:
    if spec.quant.engine != "octavo":
        return "Too much accuracy is lost: try quant.engine=octavo."
    return f"Too much accuracy is lost: try quant.{'max_error' if spec.quant.per_channel else 'per_channel=true'}."


def _speed(spec: Spec, speedup: Estimate) -> Check:
    advice = "It is slower than float." if speedup.high < 1 else "It is too slow."
    if spec.quant.mode == "dynamic":
        advice += " Dynamic mode seldom suits convolutions: try quant.mode=static."
    check = _check(Limit("min_speedup", spec.gate.min_speedup, False, "Its speed is {} float's", "×", advice), speedup)
    if check.status != "undecided":
        return check
    return check.model_copy(update={"sentence": f"{check.sentence} The timer can't tell: time it on a quiet machine."})


def _check(limit: Limit, measured: Estimate, samples: int | None = None) -> Check:
    """`samples` is given where more images would narrow the interval."""
    sign = 1 if limit.upper else -1
    best, point, worst = sorted(
        sign * (number - limit.bound) for number in (measured.low, measured.value, measured.high)
    )
    status: Status = "pass" if worst <= 0 else "fail" if best > 0 else "undecided"
    needed = None
    if status == "undecided" and samples and point:
        # The interval narrows with the root of the count, until its side towards the limit no longer reaches it.
        needed = _two_digits(samples * ((worst - point if point < 0 else point - best) / point) ** 2)
    finding = limit.says.format(f"{measured.value:.2f}{limit.unit}")
    interval = f" (95% interval {measured.low:.2f} to {measured.high:.2f})" if measured.low < measured.high else ""
    relation = {"pass": "within", "fail": "beyond", "undecided": "too close to"}[status]
    sentence = f"{finding}{interval}, {relation} the limit of {limit.bound:.3g} (gate.{limit.key})."
    return Check(
        key=limit.key,
        limit=limit.bound,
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
        summary = f"Undecided, and {'within every' if promising else 'beyond a'} limit as measured. "
        summary += " ".join(check.sentence for check in open_)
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


def _name(metric: str) -> str:
    return METRICS[metric][0].replace("top", "Top")


def _two_digits(count: float) -> int:
    step: int = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step
