"""Writes the quantized model."""

from octavo.jobs.quantize import quantize
from octavo.pipeline.step import FINDINGS, STATISTICS, Step
from octavo.pipeline.workspace import MODEL


def run(step: Step) -> None:
    spec, model = step.spec(), step.workspace.model(step.model, "export")
    statistics = step.workspace.output(step.model, "calibrate") / STATISTICS
    quantization = quantize(
        model, spec, step.images("calibration"), statistics, step.out / MODEL, step.base(spec.decode)
    )
    quantization.save(step.out / FINDINGS)
