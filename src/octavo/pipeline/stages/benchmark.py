"""Times the float and the quantized model on one runtime."""

from octavo.jobs.benchmark import benchmark
from octavo.pipeline.context import FINDINGS, StageContext


def run(context: StageContext) -> None:
    reference, quantized = (context.workspace.model(context.model, made_by) for made_by in ("export", "quantize"))
    asked = context.config.benchmark
    benchmark(
        reference,
        quantized,
        context.runtime,
        context.out / FINDINGS,
        threads=asked.threads,
        batch=asked.batch,
        runs=asked.runs,
        host=asked.host,
        size=context.spec().preprocess.size,
        example=context.example(reference),
    )
