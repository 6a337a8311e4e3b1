"""Writes the manifests of a model's training, calibration and evaluation images."""

from octavo.jobs.data import split
from octavo.pipeline.context import StageContext


def run(context: StageContext) -> None:
    config, data = context.config, context.config.data
    assert data
    sets = split(
        data.source,
        context.workspace.root,
        calibration=data.calibration,
        samples=config.samples,
        train=config.trains,
        limit=config.limit,
        sha256=data.sha256,
    )
    if sets.train:
        sets.train.save(context.out / "train.json")
    sets.calibration.save(context.out / "calibration.json")
    sets.evaluation.save(context.out / "evaluation.json")
