"""Whether the float model's own score is sound. A drop from a wrong baseline says nothing."""

from octavo.config.spec import Spec
from octavo.gate.limits import Bound, check, exactly
from octavo.measure.result import Check, Evaluation
from octavo.metrics.metric import Metric
from octavo.metrics.own_metric import OWN
from octavo.metrics.statistics import Estimate

NEAR_CHANCE = 10.0  # a score below this that can't be told from chance is taken for chance
CAUSES = (
    "Likely causes: wrong labels or class order (classes, labels.map), a background class as in 1,001 classes "
    "(labels.offset), a wrong decoder (decode), or wrong preprocessing (preprocess.size, channels, divide, mean, std)."
)
BASELINE = "baseline"
ONE_ANSWER = (
    "The baseline looks wrong: the float model gives nearly every image the same answer, so agreeing with it shows "
    "little. Check the preprocessing, and that the images suit the model."
)


def baseline_checks(spec: Spec, evaluation: Evaluation, metric: Metric) -> list[Check]:
    found = [] if metric is OWN else _against_chance(spec, evaluation, metric)
    if any(each.status == "fail" for each in found) or not cannot_drop(evaluation, metric):
        return found
    sentence = (
        f"The baseline looks wrong: by {metric.words}, the float model itself scores "
        f"{evaluation.reference.metrics[metric.name].value:.3g}, so no drop can show. "
        "Check the labels, the preprocessing and the metric."
    )
    return [doubtful_baseline(sentence)]


def cannot_drop(evaluation: Evaluation, metric: Metric) -> bool:
    """Whether the float model already has the worst score: 0, or 100% errors. A user's metric may go below 0."""
    before, after = (scores.metrics[metric.name].value for scores in (evaluation.reference, evaluation.quantized))
    return before == 0 and after >= 0 if metric.higher_is_better else metric.unit == "%" and before >= 100


def doubtful_baseline(sentence: str) -> Check:
    """Keeps a file from passing and from becoming champion, however close its outputs are."""
    return Check(key=BASELINE, limit=0, estimate=exactly(0), status="undecided", point_passes=False, sentence=sentence)


def is_near_chance(spec: Spec, metric: Metric, measured: Estimate, classes: int | None) -> bool:
    """Whether a model with that score by the labels is more likely set up wrongly than weak."""
    if (limit := _worst_sound_score(spec, metric, classes)) is None:
        return False
    if not metric.higher_is_better:
        return measured.value > limit
    return measured.value < limit or (measured.low < limit and measured.value < NEAR_CHANCE)


def _worst_sound_score(spec: Spec, metric: Metric, classes: int | None) -> float | None:
    if spec.gate.min_float is not None:
        return spec.gate.min_float
    return metric.floor(classes) if metric.floor else 0.0 if metric.higher_is_better else None


def _against_chance(spec: Spec, evaluation: Evaluation, metric: Metric) -> list[Check]:
    """Holds the float model to `gate.min_float`, which is a maximum for a metric where lower is better.

    Without a limit from the user, it needs no proof to fail: a float model near chance stops the gate.
    """
    measured = evaluation.reference.metrics[metric.name]
    limit = _worst_sound_score(spec, metric, evaluation.classes)
    if limit is None:
        return []
    says = f"The float model's own {metric.words} is {{}}"
    bound = Bound("min_float", limit, not metric.higher_is_better, says, "", CAUSES, metric=metric.name)
    found = check(bound, measured, evaluation.samples)
    if spec.gate.min_float is not None or not is_near_chance(spec, metric, measured, evaluation.classes):
        return [found]
    sentence = (
        f"The baseline is wrong: the float model's own {metric.words} is {measured.value:.1f}, near chance "
        f"(gate.min_float is {limit:.3g}), so a drop says nothing. {CAUSES}"
    )
    failed = {"status": "fail", "point_passes": False, "sentence": sentence, "images_needed": None}
    return [found.model_copy(update=failed)]
