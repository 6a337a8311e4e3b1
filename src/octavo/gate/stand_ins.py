"""The one thing that stand-in photographs can show: that a file is ruined. docs/verdict.md has the measurements."""

from dataclasses import replace

from octavo.config.spec import Spec
from octavo.gate.limits import Bound, check, finding
from octavo.measure.result import Check
from octavo.metrics.metric import Metric
from octavo.metrics.statistics import Estimate

# By a metric's unit: the noise has a tenth of the signal's power, or half of the answers differ from the float model's.
RUIN = {"dB": 10.0, "%": 50.0}
TIMES_THE_LIMIT = 5  # for other units. An error five times what 25 dB allows comes to 11 dB.


def ruin_check(spec: Spec, metric: Metric, bound: Bound, measured: Estimate) -> Check:
    """Fails where the whole interval lies beyond both the line of ruin and the user's `bound`. It never passes."""
    assert metric.limit
    allowed = metric.limit.convert(metric.limit.default, spec) - metric.perfect
    line = RUIN.get(metric.unit, metric.perfect + TIMES_THE_LIMIT * allowed)
    line = max(line, bound.value) if bound.upper else min(line, bound.value)
    found, beyond = check(replace(bound, value=line), measured), f"{'over' if bound.upper else 'below'} {line:.3g}"
    if found.status == "fail":
        sentence = f"{finding(bound, measured)} on stand-in photographs. That is {beyond}, so the file is ruined."
        return found.model_copy(update={"sentence": sentence})
    sentence = f"{finding(bound, measured)}. A ruined file would be surely {beyond}."
    return found.model_copy(update={"status": "undecided", "sentence": sentence})
