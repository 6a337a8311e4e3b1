"""Scores the float and the quantized model on one runtime."""

from octavo.jobs.evaluate import score
from octavo.pipeline.step import FINDINGS, Step


def run(step: Step) -> None:
    spec, images = step.spec(), step.images("evaluation")
    reference, quantized = (step.workspace.model(step.model, made_by) for made_by in ("export", "quantize"))
    evaluation = score(reference, quantized, spec, images, step.base(spec.decode), step.runtime, step.order.limit)
    evaluation.save(step.out / FINDINGS)
