"""Where the stages read and write. dvc.yaml declares the same paths."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MODEL = "model.onnx"
RESULT = "result.json"


@dataclass(frozen=True)
class Workspace:
    """`folder` holds params.yaml and the outputs; `root` holds the user's files and the MLflow store.

    They differ in a queued or `--temp` experiment, whose folder is a copy without the files that git ignores.
    """

    folder: Path
    root: Path

    @property
    def planned(self) -> Path:
        return self.folder / "models" / "planned"

    @property
    def reports(self) -> Path:
        return self.folder / "reports" / "built"

    @property
    def page(self) -> Path:
        return self.folder / "reports" / "octavo.html"

    @property
    def model_list(self) -> Path:
        return self.planned / "report.json"

    @property
    def built(self) -> tuple[Path, Path]:
        return self.folder / "data" / "built", self.folder / "models" / "built"

    @property
    def code_folders(self) -> tuple[Path, Path]:
        """Where the user's Python files are looked for: an experiment's snapshot of them comes first."""
        return self.folder, self.root

    def config(self, model: str, step: str) -> Path:
        return self.planned / model / f"{step}.json"

    def output(self, model: str, step: str) -> Path:
        """The folder that a model's step writes. A step is a stage, with "-RUNTIME" where it has one."""
        data, models = self.built
        return data / model if step == "data" else models / model / step

    def model(self, model: str, step: str) -> Path:
        """The file of `fetch`, `export` or `quantize`. The last has the suffix of its target."""
        folder = self.output(model, step)
        return next(folder.glob("model.*"), folder / MODEL)

    def result(self, model: str) -> Path:
        return self.reports / "results" / model


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty draft that becomes `folder` once the block ends well.

    The draft's name is fixed, so a rerun clears what a killed stage left. DVC's lock keeps a second writer out.
    """
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
