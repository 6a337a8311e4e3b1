"""A working git and DVC project in any folder. What is there already stays as it is."""

import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from octavo.core import files, git
from octavo.core.errors import OctavoError
from octavo.core.root import SUBFOLDER, is_project
from octavo.core.shipped import shipped
from octavo.project import template

log = logging.getLogger(__name__)

_OURS = ("dvc.yaml", "dvc.lock", "params.yaml")
# DVC deletes these before a stage runs, and refuses an output inside a folder that a .dvc file tracks.
_OUTPUTS = ("metrics.json", "models/planned", "models/built", "data/built", "reports/built", "reports/octavo.html")
_FOLDERS = ("models", "data", "reports")
_DVC_SETTINGS = "[core]\n    analytics = false\n    check_update = false\n    autostage = true\n"


@dataclass(frozen=True)
class Initialized:
    """`written` names the files that were made or added to. In a repository with a history, the user commits them."""

    root: Path
    written: tuple[str, ...]
    committed: bool


def init(folder: Path) -> Initialized:
    """Running it again finishes an interrupted attempt, and otherwise changes nothing."""
    root = _place(folder.resolve())
    root.mkdir(parents=True, exist_ok=True)
    top = root.parent if root != folder.resolve() else root
    if git.ask(top, "rev-parse", "--show-toplevel") is None or git.ask(top, "check-ignore", "./") is not None:
        git.tell(top, "init", "--quiet")
    first = not git.has_commit(root)

    rules, made, extended = template.rules(first), [], []
    # dvc.yaml comes first, since it is what marks the folder as ours for a second attempt.
    for name, text in {"dvc.yaml": shipped("dvc.yaml"), "params.yaml": template.params(), **rules}.items():
        if not (root / name).exists():
            files.write(root / name, text)
            made.append(name)
        elif name in rules and (first or "dvc.yaml" in made) and _extend(root / name, text):
            extended.append(name)
    # These also keep a new subfolder in being while DVC stashes its files, which would strand whoever stands in it.
    for name in ("data", "models"):
        (root / name).mkdir(exist_ok=True)
    if git.dvc_root(root) is None:
        _start_dvc(root)
        made.append(".dvc")

    _see_to_identity(root)
    if first:  # DVC's experiments need a commit to start from
        ours = [name for name in ("dvc.yaml", "params.yaml", ".dvc", *rules) if (root / name).exists()]
        git.tell(root, "add", "--", *ours)
        git.tell(root, "commit", "--quiet", "--message", "Start an Octavo project", "--", *ours)
    elif staged := [name for name in made if git.ask(root, "check-ignore", name) is None]:
        git.tell(root, "add", "--", *staged)
    return Initialized(root, (*made, *extended), first)


def _place(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise OctavoError(f"expected a folder, and {folder} is a file. Name another place.")
    inner = folder / SUBFOLDER
    if ours := next(filter(is_project, (folder, inner)), None):
        return ours
    if not (clash := _clash(folder)):
        return folder
    if (inner.exists() and not inner.is_dir()) or _clash(inner):
        raise OctavoError(
            f"{folder} has its own {clash}, and {inner} is taken too. Name a new subfolder: `octavo init FOLDER`."
        )
    log.info("This folder has its own %s, so Octavo's pipeline goes in %s/.", clash, SUBFOLDER)
    return inner


def _clash(folder: Path) -> str | None:
    taken = [name for name in (*_OURS, *_OUTPUTS, *(f"{name}.dvc" for name in _FOLDERS)) if (folder / name).exists()]
    # DVC can't keep an output under a link or a file.
    taken += [name for name in _FOLDERS if (folder / name).is_symlink() or (folder / name).is_file()]
    return next(iter(taken), None)


def _extend(path: Path, text: str) -> bool:
    """Appends the rules that the file lacks."""
    present = path.read_bytes()
    known = {line.strip() for line in present.splitlines()}
    lacking = [line for line in text.encode().splitlines() if line and line[:1] != b"#" and line not in known]
    if lacking:
        end = b"\r\n" if b"\r\n" in present else b"\n"
        with path.open("ab") as file:
            file.write(end.join([b"", b"# Octavo", *lacking, b""]))
    return bool(lacking)


def _start_dvc(root: Path) -> None:
    command = [sys.executable, "-m", "dvc", "init", *([] if (root / ".git").exists() else ["--subdir"])]
    quiet = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=root, env=quiet, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise OctavoError(f"`dvc init` failed in {root}: {done.stderr.strip()}\nMend that, and run this again.")
    files.write(root / ".dvc" / "config", _DVC_SETTINGS)


def _see_to_identity(root: Path) -> None:
    """Each DVC experiment is a commit, and a new user has not told git who they are."""
    if not git.ask(root, "config", "user.name"):
        git.tell(root, "config", "user.name", "Octavo")
    if not git.ask(root, "config", "user.email"):
        git.tell(root, "config", "user.email", "octavo@localhost")
        log.info(
            "git has no identity here, so this project uses octavo@localhost. Set yours: git config user.email ADDRESS"
        )
