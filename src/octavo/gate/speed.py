"""The gate's check of speed, which is true only of the machine that it was measured on."""

from dataclasses import dataclass

from octavo.config.spec import Spec
from octavo.gate.limits import Bound, check
from octavo.measure.result import Check
from octavo.metrics.statistics import Estimate
from octavo.targets import Target, target_of

MIN_SPEEDUP = "min_speedup"
LEAST_INT8_GAIN = 1.2  # where a CPU multiplies int8 less than this much faster than float, no file is sure to gain
SLOWEST = 0.7  # of float's speed; no CPU excuses a slower file


@dataclass(frozen=True)
class Speed:
    """A speed-up over float, and the CPU and device that it was timed on. `int8_gain` is that CPU's, if known."""

    speedup: Estimate
    cpu_class: str
    int8_gain: float | None = None
    device: str = "CPU"

    def is_on(self, target: Target) -> bool:
        """Whether it was timed on what the target stands for."""
        return self.device.lower() == target.device.lower() if target.device else target.stands_for(self.cpu_class)

    def says_little_of(self, target: Target) -> bool:
        """Whether it was timed on another kind of machine, or on a CPU that gains little from int8."""
        return not self.is_on(target) or (self.int8_gain is not None and self.int8_gain < LEAST_INT8_GAIN)


def speed_checks(spec: Spec, speed: Speed) -> list[Check]:
    """No check where the recipe is meant to save space, or where no machine could stand for the target."""
    speedup, target = speed.speedup, target_of(spec.quant)
    if spec.quant.mode in ("weights", "fp16") or not (target.runs_on_cpu or target.device):
        return []
    bound = Bound(MIN_SPEEDUP, spec.gate.min_speedup, False, "Its speed is {} float's", "×")
    plain = check(bound, speedup)
    if not speed.is_on(target) and (target.foreign_elsewhere or target.device) and bound.value > 0:
        there = f"{target.name}'s own kernels" if target.foreign_elsewhere else f"the {target.device} provider"
        sentence = f"Its speed is not known: it is made for {there}, which this {speed.cpu_class} machine lacks."
        return [plain.model_copy(update={"status": "undecided", "point_passes": True, "sentence": sentence})]

    too_slow = plain.status == "fail" and speedup.high < SLOWEST
    if speed.says_little_of(target) and plain.status != "pass" and not too_slow:
        changes = {"status": "undecided", "point_passes": plain.point_passes or speedup.value >= SLOWEST}
        return [plain.model_copy(update=changes | {"sentence": f"{plain.sentence} {_caveat(target, speed)}"})]
    remarks = {
        "pass": "" if speed.is_on(target) else _caveat(target, speed),
        "undecided": "The timer can't tell: time it on a quiet machine.",
        "fail": "It is slower than float." if speedup.high < 1 else "",
    }
    return [plain.model_copy(update={"sentence": f"{plain.sentence} {remarks[plain.status]}".strip()})]


def _caveat(target: Target, speed: Speed) -> str:
    if not speed.is_on(target):
        return (
            f"The file is made for {target.name}, and this CPU is {speed.cpu_class}, so the timing says little of it: "
            'run "octavo bench" on the CPU that it is for.'
        )
    return (
        f"This CPU multiplies in int8 at only {speed.int8_gain:.2f}× its speed in float, so that says nothing of "
        'the file: run "octavo bench" where it will be used, or on a CPU with VNNI or Arm\'s dot products.'
    )
