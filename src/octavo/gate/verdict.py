"""Holds what was measured against the gate's limits, and says the outcome in plain words."""

from collections.abc import Sequence

from octavo.config.spec import Spec
from octavo.gate import speed as gate_speed
from octavo.gate.accuracy import accuracy_checks
from octavo.gate.limits import Bound, check, exactly
from octavo.gate.speed import Speed as Speed
from octavo.measure.result import Check, Evaluation, Verdict
from octavo.measure.status import ON_STAND_INS, Status


def judge(spec: Spec, evaluation: Evaluation, speed: Speed, size_ratio: float, stand_in: bool = False) -> Verdict:
    size = Bound("max_size", spec.gate.max_size, True, "The file is {} of the float model's size", "")
    checks = [*accuracy_checks(spec, evaluation, stand_in), *gate_speed.speed_checks(spec, speed)]
    return _verdict([*checks, check(size, exactly(size_ratio))], evaluation.samples, stand_in)


def _verdict(checks: Sequence[Check], samples: int, stand_in: bool) -> Verdict:
    failed = [each for each in checks if each.status == "fail"]
    open_ = [each for each in checks if each.status == "undecided"]
    promising = all(each.point_passes for each in checks)
    needed = None if failed else max((each.images_needed or 0 for each in open_), default=0) or None
    status: Status = "fail" if failed else "not verified" if stand_in else "undecided" if open_ else "pass"
    if failed:
        summary = "Fails the gate. " + " ".join(each.sentence for each in failed)
    elif stand_in:
        summary = " ".join([ON_STAND_INS, *(c.sentence for c in checks if c.key not in ("min_float", "max_size"))])
    elif open_:
        summary = " ".join([_standing(open_, promising), *(each.sentence for each in open_)])
        if any(each.key != gate_speed.KEY for each in open_):
            summary += f" A sample of {samples:,} images is too small to tell"
            summary += f"; about {needed:,} would do." if needed else "."
    else:
        summary = "Passes the gate. " + " ".join(c.sentence for c in checks if c.key not in ("min_float", "max_size"))
    return Verdict(
        status=status,
        eligible=not failed and promising and not stand_in,
        verified=not stand_in,
        summary=summary,
        reasons=(*(each.sentence for each in failed or open_), *([ON_STAND_INS] if status == "not verified" else [])),
        checks=tuple(checks),
        images_needed=needed,
    )


def _standing(undecided: Sequence[Check], promising: bool) -> str:
    if any(each.key == "samples" for each in undecided):
        return "Undecided."
    if not promising:
        return "Undecided, and beyond a limit as measured."
    if any(each.key == gate_speed.KEY and not each.sentence.endswith(gate_speed.NOISY) for each in undecided):
        return "Undecided, since this machine can't show its speed, and within every other limit as measured."
    return "Undecided, and within every limit as measured."
