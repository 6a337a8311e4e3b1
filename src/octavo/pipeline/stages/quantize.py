"""Writes the quantized model."""

from octavo.jobs.quantize import quantize
from octavo.pipeline.context import FINDINGS, STATISTICS, StageContext
from octavo.pipeline.workspace import MODEL


def run(context: StageContext) -> None:
    spec, model = context.spec(), context.workspace.model(context.model, "export")
    statistics = context.workspace.output(context.model, "calibrate") / STATISTICS
    quantization = quantize(
        model, spec, context.images("calibration"), statistics, context.out / MODEL, context.base(spec.decode)
    )
    quantization.save(context.out / FINDINGS)
