"""Finding the project that a command belongs to."""

import os
from pathlib import Path

from octavo.core.errors import OctavoError

# Where `octavo init` puts the project in a folder that has a pipeline of its own.
SUBFOLDER = "quantization"


def is_project(folder: Path) -> bool:
    pipeline = folder / "dvc.yaml"
    return pipeline.is_file() and b"octavo stage" in pipeline.read_bytes()


def nearest_root() -> Path | None:
    """The project that holds the current folder, if any.

    Queued and `--temp` experiments run in a copy that lacks the store and every ignored file. DVC then names the
    real project in DVC_ROOT, and the answer lies there.
    """
    here = Path.cwd()
    candidates = (folder for parent in (here, *here.parents) for folder in (parent, parent / SUBFOLDER))
    return next((_original(folder) for folder in candidates if is_project(folder)), None)


def find_root() -> Path:
    """As `nearest_root`, for the commands that can't work without a project."""
    root = nearest_root()
    if root is None:
        raise OctavoError(
            f"expected Octavo's dvc.yaml in {Path.cwd()} or a folder above it, and found none. "
            'Change to your project, or make one with "octavo init".'
        )
    return root


def _original(folder: Path) -> Path:
    named = os.environ.get("DVC_ROOT")
    copy = next((parent for parent in (folder, *folder.parents) if (parent / ".dvc").is_dir()), None)
    if not named or copy is None or not copy.is_relative_to(Path(named).resolve() / ".dvc"):
        return folder
    return Path(named).resolve() / folder.relative_to(copy)
