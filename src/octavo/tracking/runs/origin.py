"""Who is publishing, and from which commit and DVC experiment."""

import getpass
import os
import shutil
from pathlib import Path

from octavo.core import git

EXPERIMENT_TAG = "dvc.experiment"


def origin(root: Path) -> dict[str, str]:
    """Tags for a new run. MLflow's UI has columns for those that start with "mlflow."."""
    tags = {
        "mlflow.user": who(root),
        "mlflow.source.name": "dvc.yaml" if "DVC_STAGE" in os.environ else "octavo",
        "mlflow.source.type": "LOCAL",
        # During an experiment, HEAD is a commit of DVC's that no branch will hold.
        "mlflow.source.git.commit": os.environ.get("DVC_EXP_BASELINE_REV") or _git(root, "rev-parse", "HEAD"),
        EXPERIMENT_TAG: os.environ.get("DVC_EXP_NAME", ""),
    }
    return {key: value for key, value in tags.items() if value}


def who(root: Path) -> str:
    """The name in git's settings, else the login."""
    name = _git(root, "config", "user.name")
    if name and _git(root, "config", "user.email") != "octavo@localhost":  # the identity of a user who had none
        return name
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def _git(root: Path, *arguments: str) -> str:
    """Publishing needs no git."""
    return (shutil.which("git") and git.ask(root, *arguments)) or ""
