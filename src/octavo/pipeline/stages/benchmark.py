"""Times the float and the quantized model on one runtime."""

from octavo.jobs.benchmark import benchmark
from octavo.pipeline.step import FINDINGS, Step


def run(step: Step) -> None:
    reference, quantized = (step.workspace.model(step.model, made_by) for made_by in ("export", "quantize"))
    asked = step.order.benchmark
    benchmark(
        reference,
        quantized,
        step.runtime,
        step.out / FINDINGS,
        threads=asked.threads,
        batch=asked.batch,
        runs=asked.runs,
        size=step.spec().preprocess.size,
    )
