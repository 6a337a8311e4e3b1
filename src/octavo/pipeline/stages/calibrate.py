"""Gathers the statistics of the float model's activations."""

from octavo.jobs.calibrate import calibrate
from octavo.pipeline.context import STATISTICS, StageContext


def run(context: StageContext) -> None:
    calibrate(
        context.workspace.model(context.model, "export"),
        context.spec(),
        context.images("calibration"),
        context.out / STATISTICS,
    )
