"""The gate's checks of accuracy."""

import math
from collections.abc import Container

from octavo.config.spec import Spec
from octavo.gate.baseline import baseline_checks
from octavo.gate.evidence import Evidence
from octavo.gate.limits import Bound, check, exactly
from octavo.gate.stand_ins import ruin_check
from octavo.measure.result import Check, Evaluation
from octavo.metrics.metric import Metric
from octavo.metrics.own_metric import OWN
from octavo.metrics.statistics import UNKNOWN, Estimate
from octavo.tasks import task_named

FEWEST_SAMPLES = 10
WARY = 2.0  # times an interval's reach
ONE_SIDED = 1.645 / 1.96  # of a 95% interval's reach, for a test at 5% in one direction


def accuracy_checks(spec: Spec, evidence: Evidence) -> list[Check]:
    evaluation = evidence.evaluation
    if evidence.stand_in:
        checks = [_closeness(spec, evaluation, each, stand_in=True) for each in judged_metrics(spec, evaluation, True)]
    else:
        checks = _on_real_images(spec, evaluation)
    if evidence.scored_on_calibration:  # such images can fail a file, but not pass it
        checks = [each.model_copy(update={"status": "undecided"}) if each.status == "pass" else each for each in checks]
    return [*_finite(evaluation), *checks, *_enough_samples(evaluation)]


def judged_metrics(spec: Spec, evaluation: Evaluation, stand_in: bool = False) -> list[Metric]:
    """The task's most telling metrics among those that were measured. Versions are ranked by the first.

    The user's own metric takes the place of them all.
    """
    task = task_named(spec.task)
    with_labels = [metric for metric in task.scoring.with_labels if metric.name in evaluation.drops]
    against_float = judged_against_float(spec, evaluation.quantized.metrics, stand_in)
    if stand_in:
        return against_float
    if OWN.name in evaluation.drops:
        return [OWN]
    return [*with_labels, *(against_float if task.scoring.always_against_float or not with_labels else ())]


def judged_against_float(spec: Spec, measured: Container[str], stand_in: bool) -> list[Metric]:
    """On stand-in images, without those that would mislead there, unless the task has no others."""
    task = task_named(spec.task)
    usual = [metric for metric in task.scoring.against_float if metric.name in measured]
    if not stand_in:
        return usual
    gated = (*usual, *(metric for metric in task.scoring.reported if metric.limit and metric.name in measured))
    return [metric for metric in gated if metric.holds_on_stand_ins] or usual


def _finite(evaluation: Evaluation) -> list[Check]:
    if not (found := evaluation.not_finite):
        return []
    sentence = (
        f"The file gives NaN or infinity where the float model doesn't, for {found.samples:,} of the "
        f'{evaluation.samples:,} images, such as {found.sample} in the output "{found.output}". '
        "Rounding has probably brought a zero to a division or a logarithm."
    )
    count = exactly(found.samples)
    return [Check(key="not_finite", limit=0, estimate=count, status="fail", point_passes=False, sentence=sentence)]


def _enough_samples(evaluation: Evaluation) -> list[Check]:
    if evaluation.samples >= FEWEST_SAMPLES:
        return []
    few = Check(
        key="samples",
        limit=FEWEST_SAMPLES,
        estimate=exactly(evaluation.samples),
        status="undecided",
        point_passes=False,
        sentence=f"No file passes on fewer than {FEWEST_SAMPLES} images.",
        images_needed=FEWEST_SAMPLES,
    )
    return [few]


def _on_real_images(spec: Spec, evaluation: Evaluation) -> list[Check]:
    judged = judged_metrics(spec, evaluation)
    has_baseline = judged[0].name in evaluation.drops and judged[0] is not OWN
    baseline = baseline_checks(spec, evaluation, judged[0]) if has_baseline else []
    if any(found.status == "fail" for found in baseline):
        return baseline  # a drop from a wrong baseline says nothing
    return [
        *baseline,
        *((drop_check if each.name in evaluation.drops else _closeness)(spec, evaluation, each) for each in judged),
    ]


def drop_bound(spec: Spec, metric: Metric, says: str = "{}") -> Bound:
    key, value = (metric.limit.key, metric.limit.bound(spec)) if metric.limit else ("max_drop", spec.gate.max_drop)
    unit = " points" if metric.unit == "%" else ""
    return Bound(key, value, True, says, unit, decimals=max(metric.decimals, 2), metric=metric.name)


def loss(metric: Metric, drop: Estimate) -> Estimate:
    """How much worse the file scores, from float's score less the file's. Where lower is better, that is a rise."""
    return drop if metric.higher_is_better else Estimate(value=-drop.value, low=-drop.high, high=-drop.low)


def drop_check(spec: Spec, evaluation: Evaluation, metric: Metric) -> Check:
    """The labels decide where they can. Otherwise the expected drop does, unless they contradict it."""
    before, after = (scores.metrics[metric.name].value for scores in (evaluation.reference, evaluation.quantized))
    words = metric.words.capitalize() if metric.words.islower() else metric.words
    change = f"{words} goes from {before:.{metric.decimals}f} to {after:.{metric.decimals}f}"
    labelled, expected = loss(metric, evaluation.drops[metric.name]), evaluation.expected_drops.get(metric.name)
    expected = expected and loss(metric, expected)
    says = f"{change}, a {'drop' if metric.higher_is_better else 'rise'} of {{}}"
    by_labels = check(drop_bound(spec, metric, says), labelled, evaluation.samples)
    if by_labels.status == "pass" and expected and expected.value > by_labels.limit:
        return _doubted(by_labels, expected, drop_bound(spec, metric), evaluation.samples)
    if by_labels.status != "undecided" or expected is None or _contradicts(labelled, expected):
        return by_labels
    says = f"{change} on these images. The float model's own confidence puts the drop at {{}}"
    by_expectation = check(drop_bound(spec, metric, says), expected, evaluation.samples)
    if by_expectation.status == "pass" or (by_expectation.status == "fail" and not by_labels.point_passes):
        return by_expectation
    if by_expectation.point_passes != by_labels.point_passes:
        return by_labels
    return min(by_labels, by_expectation, key=lambda found: found.images_needed or math.inf)


def _doubted(passed: Check, expected: Estimate, bound: Bound, samples: int) -> Check:
    """Labels overrule an expected drop that is over the limit only if they would with a wider interval too."""
    found = passed.estimate
    wider = check(bound, found.model_copy(update={"high": found.value + WARY * (found.high - found.value)}), samples)
    if wider.status == "pass":
        return passed
    sentence = f"{passed.sentence} But the float model's own confidence puts the drop at {expected.value:.2f}."
    return passed.model_copy(update={"status": "undecided", "sentence": sentence, "images_needed": wider.images_needed})


def _contradicts(labelled: Estimate, expected: Estimate) -> bool:
    below, above = (ONE_SIDED * reach for reach in (labelled.value - labelled.low, labelled.high - labelled.value))
    return not labelled.value - below <= expected.value <= labelled.value + above


def _closeness(spec: Spec, evaluation: Evaluation, metric: Metric, stand_in: bool = False) -> Check:
    limit, measured = metric.limit, evaluation.quantized.metrics[metric.name]
    assert limit, "a metric that the gate judges against float states its limit"
    unit = metric.unit if metric.unit in ("%", "") else f" {metric.unit}"
    upper, decimals = not metric.higher_is_better, max(metric.decimals, 2)
    bound = Bound(limit.key, limit.bound(spec), upper, limit.says, unit, decimals=decimals, metric=metric.name)
    found = ruin_check(spec, metric, bound, measured) if stand_in else check(bound, measured, evaluation.samples)
    if measured == UNKNOWN:
        return found.model_copy(update={"sentence": metric.when_unknown, "images_needed": None})
    return found
