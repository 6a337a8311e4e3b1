"""For each check that a file missed, why it did, and the line to paste next."""

import math
from collections.abc import Sequence

from octavo.config.spec import Spec
from octavo.gate import speed as gate_speed
from octavo.gate.remedies import Failure, remedy_for
from octavo.gate.retry import Retry, shell_line
from octavo.gate.speed import Speed
from octavo.measure.layers import Layer
from octavo.measure.result import Action, Check, Verdict
from octavo.targets import target_of

MACHINE_FILE = "machine.json"
SOME_HOST = "USER@HOST"
_FAILURES: dict[str, Failure] = {"not_finite": "not_finite", gate_speed.KEY: "speed", "max_size": "size"}


def actions(spec: Spec, verdict: Verdict, speed: Speed, layers: Sequence[Layer], retry: Retry) -> tuple[Action, ...]:
    found = (_action(spec, check, speed, layers, retry) for check in verdict.checks if check.status != "pass")
    return tuple({action.lines: action for action in found if action}.values())


def _action(spec: Spec, check: Check, speed: Speed, layers: Sequence[Layer], retry: Retry) -> Action | None:
    def action(why: str, *lines: str) -> Action:
        return Action(key=check.key, why=why, lines=lines)

    failure, target = _FAILURES.get(check.key, "accuracy"), target_of(spec.quant)
    if failure == "speed" and check.status == "undecided" and not speed.is_at_home(target):
        return action(f"Time it on a machine that has {target.name}, to settle its speed.", retry.line((), SOME_HOST))
    missed_speed = failure == "speed" and check.estimate.high < check.limit
    if check.status != "fail" and not missed_speed:
        return None  # more images or a quiet machine would settle it, as its sentence says
    if check.key == "min_float":
        return action("Mend the float model's set-up first. This shows how it is read.", retry.inspection())
    if (remedy := remedy_for(failure, spec.quant, layers)) is None:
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
