"""Downloads the source, or has PyTorch export it, and completes its spec."""

import shutil

from octavo.config.spec import Spec
from octavo.models.resolve import resolve_spec
from octavo.pipeline.orders import Fetched
from octavo.pipeline.step import SPEC, WEIGHTS, Step
from octavo.pipeline.workspace import MODEL
from octavo.sources.kinds import kind
from octavo.sources.urls import redact


def run(step: Step) -> None:
    typed, root = Spec(**step.order.settings), step.workspace.root
    # The user's code may come from an experiment's snapshot, but their other files lie in the project itself.
    paths = {key: value for key in ("weights", "classes") if isinstance(value := getattr(typed, key), str)}
    places = {key: str(root / path) for key, path in paths.items() if kind(path, root) == "file" and path[0] != "~"}
    if step.order.trains:
        places["weights"] = str(step.workspace.output(step.model, "train") / WEIGHTS)
    base = step.base(typed.source) if kind(typed.source, root) == "factory" else root
    resolved = resolve_spec(typed.model_copy(update=places), base, step.model)

    shutil.copyfile(resolved.path, step.out / MODEL)
    spec = resolved.spec.model_copy(update={"weights": typed.weights and redact(typed.weights)})
    Fetched(spec=spec, sha256=resolved.sha256, assumed=resolved.assumed).save(step.out / SPEC)
