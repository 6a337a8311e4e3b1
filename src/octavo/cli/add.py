"""octavo add"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from octavo.cli.options import Model, Overrides


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name in params.yaml and in the registry.")],
    model: Model,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Images to calibrate and score on, or an entry under data.")
    ] = None,
    eval_data: Annotated[str | None, typer.Option(metavar="PATH", help="Score on these images instead.")] = None,
    overrides: Overrides = None,
) -> None:
    """Add a model to the project's params.yaml, keeping its comments."""
    from octavo.core.root import find_root

    root = find_root()

    from octavo.project.add import add

    add(root, name, model, data, eval_data, overrides or ())
    change = "" if root == Path.cwd() else f"cd {shlex.quote(os.path.relpath(root))} && "
    print(f"Added {name} to {root / 'params.yaml'}. Next: {change}dvc repro")
