"""What a stage of one model is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.config.spec import Gate, Quant, Spec, located
from octavo.pipeline.planned import Fetched, StageConfig
from octavo.pipeline.workspace import Workspace
from octavo.sources.urls import redact

if TYPE_CHECKING:
    from octavo.datasets.dataset import Dataset
    from octavo.runtimes.base import Feed

SPEC = "spec.json"
WEIGHTS = "weights.npz"
STATISTICS = "statistics.npz"
FINDINGS = "findings.json"


@dataclass(frozen=True)
class StageContext:
    """The stage writes into `out`, which becomes its output once it returns."""

    workspace: Workspace
    model: str
    runtime: str
    config: StageConfig
    out: Path

    def file(self, step: str) -> Path:
        """The model file that `fetch`, `export` or `quantize` wrote."""
        return self.workspace.model(self.model, step)

    def fetched(self, step: str = "export") -> Fetched:
        return Fetched.load(self.workspace.output(self.model, step) / SPEC)

    def quant(self) -> Quant:
        """As much of the recipe as this stage depends on."""
        return Quant(**self.config.settings.get("quant", {}))

    def spec(self) -> Spec:
        """The float model's complete spec, with that recipe, and the gate and metric where the stage uses them."""
        settings = self.config.settings
        update = {"quant": self.quant(), "gate": Gate(**settings.get("gate", {})), "metric": settings.get("metric")}
        return located(self.fetched().spec.model_copy(update=update), self.workspace.root)

    def images(self, purpose: str) -> "Dataset":
        """The "train", "calibration" or "evaluation" images."""
        from octavo.datasets.dataset import Dataset

        assert self.config.data
        manifest = self.workspace.output(self.model, "data") / f"{purpose}.json"
        # A manifest holds no credentials, so the source comes from the config. Two may differ in their queries alone.
        data = self.config.data
        sources = (data.source, data.calibration) if purpose == "calibration" else (data.calibration, data.source)
        typed = {redact(source): source for source in sources if source}
        return Dataset.load(manifest, self.workspace.root, typed[Dataset.listed(manifest).source])

    def arrays(self) -> "Dataset | None":
        """The data set if it is arrays, whose first sample is then the stage's trial input."""
        from octavo.datasets.layouts import open_dataset

        data = self.config.data
        return open_dataset(data.source, self.workspace.root, data.sha256) if data else None

    def example(self, model: Path) -> "Feed | None":
        from octavo.models.example import first_run

        return first_run(model, arrays)[0] if (arrays := self.arrays()) else None

    def base(self, reference: str | None) -> Path:
        """Where the user's own `file.py:function` or `module:function` is looked for."""
        place = (reference or "").rpartition(":")[0]
        top = place if place.endswith(".py") else place.partition(".")[0]
        folder = self.workspace.folder
        return folder if top and any((folder / name).exists() for name in (top, f"{top}.py")) else self.workspace.root
