"""What the champion rule knows of one measurement. Each run keeps its own in a tag."""

import json
from typing import Any

from mlflow.entities import Run
from pydantic import BaseModel, ConfigDict

from octavo.config.spec import Quant
from octavo.measure.result import Result
from octavo.measure.timing import Timing
from octavo.metrics.statistics import Estimate
from octavo.targets import target_of

MEASUREMENT_TAG = "octavo.standing"
# Up to format 2, this note was a run's only record that its file was scored on its own calibration images.
_ON_CALIBRATION = "Scored on the calibration images"


class Measurement(BaseModel):
    """`margin` is half the score's interval, and `change_margin` half that of its paired change from float.

    A score that is not `by_labels` is the closeness to the float file `float_sha256`. `source_sha256` is that of the
    model that the float file was made from, which an upgrade of Octavo leaves as it is. A measurement is not `gated`
    where a champion's file was measured again, without its float model.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    target: str
    data: str
    cpu_class: str
    verified: bool
    eligible: bool
    float_sha256: str
    metric: str
    higher_is_better: bool
    score: float
    margin: float
    change_margin: float
    timing: str
    speedup: float
    image_ms: float
    machine: str
    by_labels: bool
    source_sha256: str | None = None
    gated: bool = True

    @property
    def float_hashes(self) -> set[str]:
        """Two files come from the same float weights if they share one of these."""
        return {self.float_sha256, self.source_sha256 or self.float_sha256}

    @classmethod
    def of(cls, result: Result) -> "Measurement":
        timing = result.benchmark.quantized
        return cls(
            target=target_of(result.spec.quant).name,
            data=result.evaluation_data.sha256,
            cpu_class=result.benchmark.machine.cpu_class,
            verified=result.verdict.verified,
            eligible=result.verdict.eligible,
            float_sha256=result.reference.sha256,
            metric=result.metric,
            higher_is_better=result.higher_is_better,
            score=result.score.value,
            margin=margin(result.score),
            change_margin=margin(result.evaluation.drops.get(result.metric, result.score)),
            timing=f"threads={timing.threads} batch={timing.batch}" if timing else "",
            speedup=result.speedup.value,
            image_ms=image_ms(timing) if timing else float("inf"),
            machine=str(result.benchmark.machine),
            by_labels=result.metric in result.evaluation.drops,
            source_sha256=result.source_sha256,
        )

    @classmethod
    def read(cls, run: Run) -> "Measurement":
        stored = json.loads(run.data.tags[MEASUREMENT_TAG])
        return cls.model_validate(stored if "machine" in stored else _migrated(stored, run))


def margin(estimate: Estimate) -> float:
    return (estimate.high - estimate.low) / 2


def image_ms(timing: Timing) -> float:
    return timing.p50_ms / timing.batch


def _migrated(stored: dict[str, Any], run: Run) -> dict[str, Any]:
    """A run of format 1 or 2 has the later fields among its tags, metrics and parameters."""
    stored = stored | {"machine": run.data.tags.get("machine", ""), "by_labels": "drop" in run.data.metrics}
    if "target" not in stored:
        recipe = {key: run.data.params.get(f"quant.{key}") for key in ("engine", "target")}
        stored["target"] = target_of(Quant.model_validate(recipe)).name
    if _ON_CALIBRATION in run.data.tags.get("note", ""):
        stored |= {"verified": False, "eligible": False}
    return stored
