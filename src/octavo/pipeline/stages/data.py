"""Writes the manifests of a model's training, calibration and evaluation images."""

from octavo.jobs.data import split
from octavo.pipeline.step import Step


def run(step: Step) -> None:
    order, data = step.order, step.order.data
    assert data
    sets = split(
        data.source,
        step.workspace.root,
        calibration=data.calibration,
        samples=order.samples,
        train=order.trains,
        limit=order.limit,
        sha256=data.sha256,
    )
    if sets.train:
        sets.train.save(step.out / "train.json")
    sets.calibration.save(step.out / "calibration.json")
    sets.evaluation.save(step.out / "evaluation.json")
