"""Writes the checked float model."""

from octavo.graph.load import is_quantized
from octavo.jobs.export import export
from octavo.models.resolve import Resolved
from octavo.pipeline.step import SPEC, Step
from octavo.pipeline.workspace import MODEL


def run(step: Step) -> None:
    fetched, path = step.fetched("fetch"), step.workspace.model(step.model, "fetch")
    resolved = Resolved(path, fetched.spec, step.model, sha256=fetched.sha256, quantized=is_quantized(path))
    export(resolved, step.out / MODEL)
    fetched.save(step.out / SPEC)
