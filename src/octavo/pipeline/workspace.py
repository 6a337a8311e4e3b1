"""Where the stages read and write. dvc.yaml declares the same paths."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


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

    def plan(self, model: str, step: str) -> Path:
        return self.planned / model / f"{step}.json"

    def output(self, model: str, step: str) -> Path:
        """The folder that a model's step writes. A step is a stage, with "-RUNTIME" where it has one."""
        if step == "data":
            return self.folder / "data" / "built" / model
        return self.folder / "models" / "built" / model / step

    def result(self, model: str) -> Path:
        return self.reports / "results" / model


@contextmanager
def whole(folder: Path) -> Iterator[Path]:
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
