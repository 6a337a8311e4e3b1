"""For each check that a file missed, why it did, and the line to paste next."""

import math

from octavo.config.spec import Quant, Spec
from octavo.gate.device import TOOL
from octavo.gate.evidence import Evidence
from octavo.gate.float_layers import FLOAT_LAYERS
from octavo.gate.remedies import remedy_for
from octavo.gate.retry import Retry, shell_line
from octavo.gate.speed import MIN_SPEEDUP
from octavo.measure.result import Action, Check, Verdict
from octavo.targets import target_of
from octavo.tasks import metric_named

MACHINE_FILE = "machine.json"
SOME_HOST = "USER@HOST"
FEW_SAMPLES = 16  # calibration images


def actions(spec: Spec, verdict: Verdict, evidence: Evidence, retry: Retry) -> tuple[Action, ...]:
    found = (_action(spec, check, evidence, retry) for check in verdict.checks if check.status != "pass")
    return tuple({action.lines: action for action in found if action}.values())


def few_samples_warning(quant: Quant, samples: int | None) -> str | None:
    """Only static mode takes its ranges from the calibration images."""
    if quant.mode != "static" or samples is None or samples >= FEW_SAMPLES:
        return None
    return f"It was calibrated on only {samples} images, which may miss the ranges of real ones. 100 or more are usual."


def _action(spec: Spec, check: Check, evidence: Evidence, retry: Retry) -> Action | None:
    def action(why: str, *lines: str) -> Action:
        return Action(key=check.key, why=why, lines=lines)

    target, of_speed = target_of(spec.quant), check.key == MIN_SPEEDUP
    if of_speed and check.status == "undecided" and not evidence.speed.is_on(target):
        return action(f"Time it on a machine that has {target.name}, to settle its speed.", retry.line((), SOME_HOST))
    if check.status != "fail" and not (of_speed and check.estimate.high < check.limit):
        return None  # more images or a quiet machine would settle it, as its sentence says
    if check.key == TOOL:
        return action("No limit allows a file that its maker's tool rejects. This lists its nodes.", retry.inspection())
    if check.key == "min_float":
        return action("Mend the float model's set-up first. This shows how it is read.", retry.inspection())
    of_accuracy = check.metric is not None or check.key == "not_finite"
    if of_accuracy and few_samples_warning(spec.quant, evidence.calibration_samples):
        limited = evidence.calibration_samples == spec.quant.samples
        why = "Calibrate on more images first." if limited else "Add images to the data first, to calibrate on more."
        return action(why, retry.line([f"quant.samples={Quant().samples}"] if limited else []))
    remedy = remedy_for(check.key, spec, evidence)
    if remedy is None and check.key == "not_finite":
        why = "No recipe avoids it: guard the model's division or logarithm with a constant. This lists its nodes."
        return action(why, retry.inspection())
    if remedy is None and check.key == FLOAT_LAYERS:
        why = 'Those layers have no integer form. Replace them, or cut before them with "outputs:". This lists them.'
        return action(why, retry.inspection())
    if remedy is None:
        setting = f"gate.{check.key}={_limit_that_allows(spec, check)}"
        return action("No recipe would do better. If this will do, allow it.", retry.line([setting]))
    if remedy.measures_machine:
        measure = shell_line(["octavo", "machine", "-o", MACHINE_FILE, *(["--host", retry.host] if retry.host else [])])
        return action(remedy.why, measure, retry.line([f"quant.machine={MACHINE_FILE}"]))
    return action(remedy.why, retry.line(remedy.overrides))


def _limit_that_allows(spec: Spec, check: Check) -> float:
    """The setting at which a failed check would pass. Its unit may not be the metric's: drift is set in percent."""
    limit = metric_named(check.metric).limit if check.metric else None
    unit = limit.convert(1.0, spec) if limit else 1.0
    if check.estimate.value > check.limit:
        return math.ceil(100 * check.estimate.high / unit) / 100
    return math.floor(100 * check.estimate.low / unit) / 100
