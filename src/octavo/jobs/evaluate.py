"""The evaluate stage: the float and the quantized file on the same images, on one runtime."""

import logging
from pathlib import Path

from octavo.config.spec import Spec
from octavo.datasets.dataset import Dataset
from octavo.measure.evaluation import compare, prepare, tally
from octavo.measure.predictor import Predictor
from octavo.measure.result import JUDGED_RUNTIME, Evaluation
from octavo.runtimes import CannotRun

log = logging.getLogger(__name__)

SECOND_OPINION = 32  # images for a runtime that the gate doesn't judge, unless a limit is given


def score(
    reference: Path,
    quantized: Path,
    spec: Spec,
    images: Dataset,
    base: Path,
    runtime: str = JUDGED_RUNTIME,
    limit: int | None = None,
) -> Evaluation:
    """On another runtime than the judged one, a file that can't run is a finding, not an error."""
    judged = runtime == JUDGED_RUNTIME
    sample = images.first(limit or (None if judged else SECOND_OPINION))
    if len(sample) < len(images):
        log.info("%s is scored on a sample: %d of the %d images.", runtime, len(sample), len(images))
    try:
        with (
            Predictor(reference, spec, base, runtime) as before,
            Predictor(quantized, spec, base, runtime, spec.quant) as after,
        ):
            data = prepare(sample, before)
            evaluation = compare(data, after, before, runtime)
            if not judged:
                with Predictor(quantized, spec, base, JUDGED_RUNTIME, spec.quant) as usual:
                    between = tally(data.unlabelled(), after, usual, description=None).model.statistics()
                evaluation = _with_agreement(evaluation, {name: found.value for name, found in between.items()})
    except CannotRun as error:
        if judged:
            raise
        log.warning("%s", error)
        return Evaluation(runtime=runtime, error=str(error))
    return _in_decibels_alone(evaluation) if images.stand_in else evaluation


def _with_agreement(evaluation: Evaluation, between: dict[str, float]) -> Evaluation:
    """One tie rounded the other way grows as large as the quantization noise, so that noise is the yardstick."""
    own = {name: estimate.value for name, estimate in evaluation.quantized.metrics.items()}
    agrees = _distance(between) <= max(1, 2 * _distance(own))
    if not agrees:
        log.warning(
            "%s and ONNX Runtime disagree on the quantized file (%s). On x86 without VNNI, ONNX Runtime's sums "
            "saturate unless the file is the octavo engine's, for quant.target=portable.",
            evaluation.runtime,
            ", ".join(f"{name} {value:.1f}" for name, value in between.items()),
        )
    return evaluation.model_copy(update={"agreement": between, "agrees": agrees})


def _distance(metrics: dict[str, float]) -> float:
    """In units of what is too small to matter: 40 dB, a tenth of a pixel, or 5 points of agreement."""
    if "sqnr_db" in metrics:
        return float(10 ** ((40 - metrics["sqnr_db"]) / 20))
    return metrics["drift_px"] / 0.1 if "drift_px" in metrics else (100 - metrics["agreement"]) / 5


def _in_decibels_alone(evaluation: Evaluation) -> Evaluation:
    """A classifier is unsure of stand-in crops, so its answers flip far more often there than on real images."""
    metrics = {name: value for name, value in evaluation.quantized.metrics.items() if name != "flips"}
    return evaluation.model_copy(update={"quantized": evaluation.quantized.model_copy(update={"metrics": metrics})})
