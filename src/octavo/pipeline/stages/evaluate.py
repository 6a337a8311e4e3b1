"""Scores the float and the quantized model on one runtime."""

from octavo.jobs.evaluate import evaluate
from octavo.pipeline.context import FINDINGS, StageContext


def run(context: StageContext) -> None:
    spec, images = context.spec(), context.images("evaluation")
    reference, quantized = (context.workspace.model(context.model, made_by) for made_by in ("export", "quantize"))
    evaluation = evaluate(
        reference, quantized, spec, images, context.base(spec.decode), context.runtime, context.config.limit
    )
    evaluation.save(context.out / FINDINGS)
