"""Asking git about a folder, and telling it things."""

import shutil
import subprocess
from pathlib import Path

from octavo.core.errors import OctavoError


def ask(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None where it says no."""
    done = _run(folder, arguments)
    return done.stdout.strip() if done.returncode == 0 else None


def tell(folder: Path, *arguments: str) -> None:
    done = _run(folder, arguments)
    if done.returncode:
        raise OctavoError(
            f"`git {arguments[0]}` failed in {folder}: {done.stderr.strip()}\nMend that, and run this again."
        )


def has_commit(folder: Path) -> bool:
    return ask(folder, "rev-parse", "--verify", "--quiet", "HEAD") is not None


def dvc_root(folder: Path) -> Path | None:
    """The DVC project that holds the folder, within the same git repository."""
    for parent in (folder, *folder.parents):
        if (parent / ".dvc").is_dir():
            return parent
        if (parent / ".git").exists():
            break
    return None


def _run(folder: Path, arguments: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    if not shutil.which("git"):
        raise OctavoError("a project needs git, and there is none on the PATH. Install it.")
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
