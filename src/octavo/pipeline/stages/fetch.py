"""Downloads the source, or has PyTorch export it, and completes its spec."""

from octavo.config.spec import Spec
from octavo.jobs.fetch import fetch
from octavo.pipeline.context import SPEC, WEIGHTS, StageContext
from octavo.pipeline.planned import Fetched
from octavo.pipeline.workspace import MODEL
from octavo.sources.kinds import kind
from octavo.sources.urls import redact


def run(context: StageContext) -> None:
    typed, root = Spec(**context.config.settings), context.workspace.root
    # The user's code may come from an experiment's snapshot, but their other files lie in the project itself.
    paths = {key: value for key in ("weights", "classes") if isinstance(value := getattr(typed, key), str)}
    places = {key: str(root / path) for key, path in paths.items() if kind(path, root) == "file" and path[0] != "~"}
    if context.config.trains:
        places["weights"] = str(context.workspace.output(context.model, "train") / WEIGHTS)
    base = context.base(typed.source) if kind(typed.source, root) == "factory" else root
    resolved = fetch(typed.model_copy(update=places), base, context.model, context.out / MODEL, context.arrays())

    spec = resolved.spec.model_copy(update={"weights": typed.weights and redact(typed.weights)})
    Fetched(spec=spec, sha256=resolved.sha256, assumed=resolved.assumed).save(context.out / SPEC)
