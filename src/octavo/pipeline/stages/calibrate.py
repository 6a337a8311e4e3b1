"""Gathers the statistics of the float model's activations."""

from octavo.jobs.calibrate import calibrate
from octavo.pipeline.step import STATISTICS, Step


def run(step: Step) -> None:
    calibrate(
        step.workspace.model(step.model, "export"), step.spec(), step.images("calibration"), step.out / STATISTICS
    )
