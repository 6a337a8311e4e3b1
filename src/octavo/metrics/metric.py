"""What a metric says of itself. The gate, the console, the report and MLflow's view all follow from it."""

from collections.abc import Callable
from dataclasses import dataclass

from octavo.config.spec import Spec


@dataclass(frozen=True)
class Limit:
    """A key under `gate.`, and its default. The metric's direction says whether it is a minimum or a maximum."""

    key: str
    default: float
    # The finding as a sentence without its full stop, with `{}` where the value goes.
    says: str
    may_be_negative: bool = False
    # Converts the setting to the metric's unit, where the two differ.
    convert: Callable[[float, Spec], float] = lambda setting, spec: setting

    def bound(self, spec: Spec) -> float:
        return self.convert(getattr(spec.gate, self.key, self.default), spec)


@dataclass(frozen=True)
class Metric:
    """`name` is its key in results and in MLflow. Its interval comes with the `Statistic` that is measured for it."""

    name: str
    words: str
    unit: str = "%"
    higher_is_better: bool = True
    decimals: int = 1
    # What the gate holds it against. For a metric with labels, this limits the drop, and defaults to `gate.max_drop`.
    limit: Limit | None = None
    # With labels: the score below which a float model with so many classes is taken to be wrongly set up.
    floor: Callable[[int | None], float] | None = None
    # Without labels: the value for identical answers, and the value at which two runtimes' answers still count as one.
    perfect: float = 100.0
    tolerance: float | None = None
    # Whether it means on stand-in photographs what it means on real images.
    holds_on_stand_ins: bool = True
    # What to say where there was nothing to measure it on.
    when_unknown: str = "There is nothing to compare in the float model's answers."

    def show(self, value: float, decimals: int | None = None) -> str:
        """The value with its unit."""
        number = f"{value:.{self.decimals if decimals is None else decimals}f}"
        return f"{number}%" if self.unit == "%" else f"{number} {self.unit}".strip()

    def distance(self, value: float) -> float:
        """How far apart two sets of answers with this score are, in multiples of the tolerance."""
        assert self.tolerance is not None
        if self.unit == "dB":
            return float(10 ** ((self.tolerance - value) / 20))
        return abs(self.perfect - value) / abs(self.perfect - self.tolerance)
