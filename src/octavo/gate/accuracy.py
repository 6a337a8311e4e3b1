"""The gate's checks of accuracy."""

import math
from collections.abc import Container

from octavo.config.spec import Spec
from octavo.gate.baseline import ONE_ANSWER, baseline_checks, cannot_drop, doubtful_baseline
from octavo.gate.evidence import Evidence
from octavo.gate.limits import Bound, check, exactly
from octavo.gate.stand_ins import ruin_check
from octavo.measure.result import Check, Evaluation
from octavo.metrics.closeness import SQNR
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
    """The task's most telling metrics among those that were measured. Versions are ranked by the first."""
    labelled = _labelled_metrics(spec, evaluation)
    against_float = judged_against_float(spec, evaluation.quantized.metrics, stand_in, evaluation.one_answer)
    if stand_in or not labelled or cannot_drop(evaluation, labelled[0]):
        return against_float
    both = task_named(spec.task).scoring.always_against_float and labelled != [OWN]
    return [*labelled, *against_float] if both else labelled


def judged_against_float(
    spec: Spec, measured: Container[str], stand_in: bool, one_answer: bool = False
) -> list[Metric]:
    """The task's usual metrics, and the outputs' signal to noise where those say little.

    On stand-in images it takes the place of those that would mislead there. Where the float model gives nearly every
    image `one_answer`, it comes first, since a file could agree by always giving that answer.
    """
    usual = [metric for metric in task_named(spec.task).scoring.against_float if metric.name in measured]
    outputs = [SQNR] if SQNR.name in measured and SQNR not in usual else []
    if stand_in:
        return [metric for metric in (*usual, *outputs) if metric.holds_on_stand_ins] or usual
    return [*outputs, *usual] if one_answer else usual


def _labelled_metrics(spec: Spec, evaluation: Evaluation) -> list[Metric]:
    """The user's own metric takes the place of the task's."""
    if OWN.name in evaluation.drops:
        return [OWN]
    return [metric for metric in task_named(spec.task).scoring.with_labels if metric.name in evaluation.drops]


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
    labelled, judged = _labelled_metrics(spec, evaluation), judged_metrics(spec, evaluation)
    baseline = baseline_checks(spec, evaluation, labelled[0]) if labelled else []
    checks = [(drop_check if each in labelled else _closeness)(spec, evaluation, each) for each in judged]
    if any(found.status == "fail" for found in baseline):  # a drop from a wrong baseline says nothing
        return [*baseline, *(found for found in checks if found.metric not in evaluation.drops)]
    if evaluation.one_answer and not labelled:
        if SQNR not in judged:
            return [doubtful_baseline(ONE_ANSWER), *checks]
        checks[0] = checks[0].model_copy(update={"sentence": f"{checks[0].sentence} {ONE_ANSWER}"})
    return [*baseline, *checks]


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
