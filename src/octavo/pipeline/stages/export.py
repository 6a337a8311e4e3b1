"""Writes the checked float model."""

from octavo.graph.load import is_quantized
from octavo.jobs.export import check_exclusions, export
from octavo.models.resolve import Resolved
from octavo.pipeline.context import SPEC, StageContext
from octavo.pipeline.workspace import MODEL


def run(context: StageContext) -> None:
    fetched, path = context.fetched("fetch"), context.workspace.model(context.model, "fetch")
    resolved = Resolved(
        path,
        fetched.spec,
        context.model,
        sha256=fetched.sha256,
        quantized=is_quantized(path),
        example=context.example(path),
    )
    export(resolved, context.out / MODEL)
    check_exclusions(context.out / MODEL, context.quant())
    fetched.save(context.out / SPEC)
