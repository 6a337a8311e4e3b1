"""Holds what was measured against the gate's limits, and says the outcome in plain words."""

from collections.abc import Sequence

from octavo.config.spec import Gate, Spec
from octavo.gate.accuracy import accuracy_checks
from octavo.gate.baseline import BASELINE
from octavo.gate.device import TOOL, device_checks
from octavo.gate.evidence import Evidence
from octavo.gate.float_layers import integer_checks
from octavo.gate.limits import Bound, check, exactly
from octavo.gate.speed import MIN_SPEEDUP, speed_checks
from octavo.measure.result import Check, Verdict
from octavo.measure.status import ON_CALIBRATION, ON_STAND_INS, Status
from octavo.targets import target_of


def decide(spec: Spec, evidence: Evidence) -> Verdict:
    checks = (
        *accuracy_checks(spec, evidence),
        *integer_checks(spec, evidence.float_layers),
        *speed_checks(spec, evidence.speed),
        *_size_checks(spec.gate, evidence),
        *device_checks(spec.gate, evidence.evaluation.tools),
    )
    failed = [each for each in checks if each.status == "fail"]
    undecided = [each for each in checks if each.status == "undecided"]
    findings = [each.sentence for each in checks if each.key not in ("min_float", "max_size")]
    missed = [*failed, *(each for each in undecided if not failed or each.key == BASELINE)]
    reasons = [each.sentence for each in missed]
    doubt = ON_STAND_INS if evidence.stand_in else ON_CALIBRATION if evidence.scored_on_calibration else None
    within_limits = all(each.point_passes for each in checks)
    needed = None if failed or doubt else max((each.images_needed or 0 for each in undecided), default=0) or None
    status: Status
    if failed:
        status, summary = "fail", ["Fails the gate.", *reasons]
    elif doubt:
        status, summary, reasons = "not verified", [doubt, *findings], [doubt]
    elif undecided:
        status, summary = "undecided", [_undecided(spec, evidence, undecided, within_limits), *reasons]
        if any(each.key not in (MIN_SPEEDUP, BASELINE, TOOL) for each in undecided):
            too_small = f"A sample of {evidence.evaluation.samples:,} images is too small to tell"
            summary.append(f"{too_small}; about {needed:,} would do." if needed else f"{too_small}.")
    else:
        status, summary = "pass", ["Passes the gate.", *findings]
    return Verdict(
        status=status,
        eligible=not failed and not doubt and within_limits,
        verified=not doubt,
        summary=" ".join(summary),
        reasons=tuple(reasons),
        checks=checks,
        images_needed=needed,
    )


def _size_checks(gate: Gate, evidence: Evidence) -> list[Check]:
    share = Bound("max_size", gate.max_size, True, "The file is {} of the float model's size", "")
    checks = [check(share, exactly(evidence.size_ratio))]
    if gate.max_file_kb is not None:
        size = Bound("max_file_kb", gate.max_file_kb, True, "The file takes {}", " kB", decimals=1)
        checks.append(check(size, exactly(evidence.file_kb)))
    return checks


def _undecided(spec: Spec, evidence: Evidence, undecided: Sequence[Check], within_limits: bool) -> str:
    """The first sentence of an undecided verdict."""
    keys = {each.key for each in undecided}
    if keys & {"samples", BASELINE}:
        return "Undecided."
    if not within_limits:
        return "Undecided, and beyond a limit as measured."
    if TOOL in keys:
        return "Undecided, since the file is unchecked, and within every other limit as measured."
    if MIN_SPEEDUP in keys and evidence.speed.says_little_of(target_of(spec.quant)):
        return "Undecided, since this machine can't show its speed, and within every other limit as measured."
    return "Undecided, and within every limit as measured."
