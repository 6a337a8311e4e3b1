"""What the champion rule knows of one measurement. Each run keeps its own in a tag."""

import json

from mlflow.entities import Run
from pydantic import BaseModel, ConfigDict

from octavo.config.spec import Quant
from octavo.measure.result import Estimate, Result
from octavo.targets import target_of

MEASUREMENT_TAG = "octavo.standing"


class Measurement(BaseModel):
    """`margin` is half the score's interval, and `change_margin` half that of its paired change from float."""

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
            margin=_margin(result.score),
            change_margin=_margin(result.evaluation.drops.get(result.metric, result.score)),
            timing=f"threads={timing.threads} batch={timing.batch}" if timing else "",
            speedup=result.speedup.value,
            image_ms=timing.p50_ms / timing.batch if timing else float("inf"),
        )

    @classmethod
    def read(cls, run: Run) -> "Measurement":
        stored = json.loads(run.data.tags[MEASUREMENT_TAG])
        if "target" not in stored:  # A run of format 1 has it among its parameters.
            recipe = {key: run.data.params.get(f"quant.{key}") for key in ("engine", "target")}
            stored["target"] = target_of(Quant.model_validate(recipe)).name
        return cls.model_validate(stored)


def _margin(estimate: Estimate) -> float:
    return (estimate.high - estimate.low) / 2
