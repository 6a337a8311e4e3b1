"""Writes the manifests of a model's training, calibration and evaluation images."""

from octavo.jobs.data import data
from octavo.pipeline.context import StageContext


def run(context: StageContext) -> None:
    config, entry = context.config, context.config.data
    assert entry
    sets = data(
        entry.source,
        context.workspace.root,
        calibration=entry.calibration,
        samples=config.samples,
        train=config.trains,
        limit=config.limit,
        sha256=entry.sha256,
    )
    if sets.train:
        sets.train.save(context.out / "train.json")
    sets.calibration.save(context.out / "calibration.json")
    sets.evaluation.save(context.out / "evaluation.json")
