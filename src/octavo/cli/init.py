"""octavo init"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Made if need be.")] = Path()) -> None:
    """Make a folder an Octavo project, or join the git and DVC project in it. Nothing is overwritten."""
    from octavo.project.init import init

    done = init(folder)
    print(f"Wrote {', '.join(done.written)} in {done.root}." if done.written else f"{done.root} is a project already.")
    if done.written and not done.committed:
        print("Commit them before your first `dvc exp run`.")
    steps = [] if done.root == Path.cwd() else [f"cd {shlex.quote(os.path.relpath(done.root))}"]
    print("Next:", *steps, "octavo add NAME MODEL --data IMAGES", "dvc repro", sep="\n  ")
