"""Finding the project that a command belongs to."""

import os
from pathlib import Path

from octavo.config.errors import OctavoError


def nearest_root() -> Path | None:
    """The folder with params.yaml and dvc.yaml that holds the current one, if any.

    Queued and `--temp` experiments run in a copy that lacks the store and every ignored file. DVC then names the
    real project in DVC_ROOT, and the answer is the same subfolder of that.
    """
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
            return _original(folder)
    return None


def find_root() -> Path:
    """As `nearest_root`, for the commands that can't work without a project."""
    root = nearest_root()
    if root is None:
        raise OctavoError(
            f"expected params.yaml and dvc.yaml in {Path.cwd()} or a folder above it, and found neither together. "
            'Change to your project, or make one with "octavo init".'
        )
    return root


def _original(folder: Path) -> Path:
    named = os.environ.get("DVC_ROOT")
    copy = next((parent for parent in (folder, *folder.parents) if (parent / ".dvc").is_dir()), None)
    if not named or copy is None or not copy.is_relative_to(Path(named).resolve() / ".dvc"):
        return folder
    return Path(named).resolve() / folder.relative_to(copy)
