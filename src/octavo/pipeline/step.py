"""One stage's work on one model."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from octavo.config.reading import read_json
from octavo.config.spec import Quant, Spec
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline.orders import Fetched, Order
from octavo.pipeline.workspace import Workspace, whole
from octavo.sources.urls import redact

if TYPE_CHECKING:
    from octavo.datasets.dataset import Dataset

SPEC = "spec.json"
WEIGHTS = "weights.npz"
STATISTICS = "statistics.npz"
FINDINGS = "findings.json"
SETS = ("train", "calibration", "evaluation")


@dataclass(frozen=True)
class Step:
    """What a stage's `run` is given. It writes into `out`, which becomes its output once it returns."""

    workspace: Workspace
    model: str
    runtime: str
    order: Order
    out: Path

    def fetched(self, step: str = "export") -> Fetched:
        return Fetched.load(self.workspace.output(self.model, step) / SPEC)

    def spec(self) -> Spec:
        """The float model's complete spec, with as much of the recipe as this stage depends on."""
        return self.fetched().spec.model_copy(update={"quant": Quant(**self.order.settings.get("quant", {}))})

    def images(self, purpose: Literal["train", "calibration", "evaluation"]) -> "Dataset":
        from octavo.datasets.dataset import Dataset, Manifest

        assert self.order.data
        manifest = self.workspace.output(self.model, "data") / f"{purpose}.json"
        # A manifest holds no credentials, so the source comes from the order. Two may differ in their queries alone.
        data = self.order.data
        sources = (data.source, data.calibration) if purpose == "calibration" else (data.calibration, data.source)
        typed = {redact(source): source for source in sources if source}
        return Dataset.load(manifest, self.workspace.root, typed[read_json(Manifest, manifest).source])

    def base(self, reference: str | None) -> Path:
        """Where the user's own `file.py:function` or `module:function` is looked for."""
        place = (reference or "").rpartition(":")[0]
        top = place if place.endswith(".py") else place.partition(".")[0]
        folder = self.workspace.folder
        return folder if top and any((folder / name).exists() for name in (top, f"{top}.py")) else self.workspace.root


def run(workspace: Workspace, model: str, step: str) -> None:
    """Carries out the order for a step, such as "export" or "evaluate-tinygrad"."""
    stage, _, runtime = step.partition("-")
    if not workspace.order(model, step).is_file():
        raise OctavoError(f'no step "{step}" is planned for "{model}". Check params.yaml, and run "dvc repro".')
    order = Order.load(workspace.order(model, step))
    with whole(workspace.output(model, step)) as out:
        # DVC has no conditional stages, and wants every output and dependency to exist.
        for name in SETS if stage == "data" else ("idle",) if order.idle else ():
            files.write(out / f"{name}.json", "null\n")
        if order.idle:
            return
        try:
            import_module(f"octavo.pipeline.stages.{stage}").run(Step(workspace, model, runtime, order, out))
        except OctavoError as error:
            raise OctavoError(f"models.{model}: {error}") from error
