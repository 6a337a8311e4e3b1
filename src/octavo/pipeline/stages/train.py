"""Trains a classifier from its factory."""

from octavo.config.spec import Spec
from octavo.jobs.train import train
from octavo.pipeline.step import WEIGHTS, Step


def run(step: Step) -> None:
    spec = Spec(**step.order.settings)
    train(spec, step.base(spec.source), step.images("train"), step.out / WEIGHTS)
