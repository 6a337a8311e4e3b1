"""One measurement held against one limit, and the sentence that says how that went."""

import math
from dataclasses import dataclass

from octavo.config.spec import Gate
from octavo.measure.result import Check
from octavo.measure.status import CheckStatus
from octavo.metrics.statistics import Estimate
from octavo.tasks import metrics


@dataclass(frozen=True)
class Bound:
    """`says` is the finding, with a place for the number, and `cause` is added where it fails."""

    key: str
    value: float
    upper: bool
    says: str
    unit: str
    cause: str = ""
    decimals: int = 2
    metric: str | None = None


def check(limit: Bound, measured: Estimate, samples: int | None = None) -> Check:
    """A limit fails when the whole interval lies beyond it, passes when the whole lies within, or is undecided.

    `samples` is given where more images would narrow the interval.
    """
    sign = 1 if limit.upper else -1
    numbers = (measured.low, measured.value, measured.high)
    best, point, worst = sorted(sign * (number - limit.value) for number in numbers)
    status: CheckStatus = "pass" if worst <= 0 else "fail" if best > 0 else "undecided"
    needed = None
    if status == "undecided" and samples and point:
        # The interval narrows with the root of the count, until its side towards the limit no longer reaches it.
        needed = _two_digits(samples * ((worst - point if point < 0 else point - best) / point) ** 2)
    kept, missed = ("within", "over") if limit.upper else ("no less than", "below")
    relation = {"pass": kept, "fail": missed, "undecided": "too close to"}[status]
    digits = 3 if limit.value < 100 else 9  # a size in kB is shown whole
    sentence = (
        f"{finding(limit, measured)}, {relation} the {'limit' if limit.upper else 'minimum'} "
        f"of {limit.value:.{digits}g} (gate.{limit.key})."
    )
    return Check(
        key=limit.key,
        limit=limit.value,
        estimate=measured,
        status=status,
        point_passes=point <= 0,
        sentence=f"{sentence} {limit.cause}".strip() if status == "fail" else sentence,
        images_needed=needed,
        metric=limit.metric,
    )


def finding(limit: Bound, measured: Estimate) -> str:
    """The measurement in words, with its interval and without a full stop."""
    low, value, high = (f"{number:z.{limit.decimals}f}" for number in (measured.low, measured.value, measured.high))
    interval = f" (95% interval {low} to {high})" if measured.low < measured.high else ""
    return limit.says.format(value + limit.unit) + interval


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


def exactly(value: float) -> Estimate:
    return Estimate(value=value, low=value, high=value)


def _two_digits(count: float) -> int:
    step: int = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step
