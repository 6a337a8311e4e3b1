"""For each check that a file missed, why it did, and the line to paste next."""

import math

from octavo.config.spec import Spec
from octavo.gate.evidence import Evidence
from octavo.gate.remedies import Failure, remedy_for
from octavo.gate.retry import Retry, shell_line
from octavo.gate.speed import MIN_SPEEDUP
from octavo.measure.result import Action, Check, Verdict
from octavo.targets import target_of

MACHINE_FILE = "machine.json"
SOME_HOST = "USER@HOST"
_FAILURES: dict[str, Failure] = {"not_finite": "not_finite", MIN_SPEEDUP: "speed", "max_size": "size"}


def actions(spec: Spec, verdict: Verdict, evidence: Evidence, retry: Retry) -> tuple[Action, ...]:
    found = (_action(spec, check, evidence, retry) for check in verdict.checks if check.status != "pass")
    return tuple({action.lines: action for action in found if action}.values())


def _action(spec: Spec, check: Check, evidence: Evidence, retry: Retry) -> Action | None:
    def action(why: str, *lines: str) -> Action:
        return Action(key=check.key, why=why, lines=lines)

    failure, target = _FAILURES.get(check.key, "accuracy"), target_of(spec.quant)
    if failure == "speed" and check.status == "undecided" and not evidence.speed.is_on(target):
        return action(f"Time it on a machine that has {target.name}, to settle its speed.", retry.line((), SOME_HOST))
    missed_speed = failure == "speed" and check.estimate.high < check.limit
    if check.status != "fail" and not missed_speed:
        return None  # more images or a quiet machine would settle it, as its sentence says
    if check.key == "min_float":
        return action("Mend the float model's set-up first. This shows how it is read.", retry.inspection())
    if (remedy := remedy_for(failure, spec.quant, evidence.layers)) is None:
        allowed = (
            math.ceil(100 * check.estimate.high)
            if check.estimate.value > check.limit
            else math.floor(100 * check.estimate.low)
        )
        return action(
            "No recipe would do better. If this will do, allow it.", retry.line([f"gate.{check.key}={allowed / 100}"])
        )
    if remedy.measures_machine:
        measuring = shell_line(
            ["octavo", "machine", "-o", MACHINE_FILE, *(["--host", retry.host] if retry.host else [])]
        )
        return action(remedy.why, measuring, retry.line([f"quant.machine={MACHINE_FILE}"]))
    return action(remedy.why, retry.line(remedy.overrides))
