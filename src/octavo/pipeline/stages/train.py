"""Trains a classifier from its factory."""

from octavo.config.spec import Spec
from octavo.jobs.train import train
from octavo.pipeline.context import WEIGHTS, StageContext


def run(context: StageContext) -> None:
    spec = Spec(**context.config.settings)
    train(spec, context.base(spec.source), context.images("train"), context.out / WEIGHTS)
