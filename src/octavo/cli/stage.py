"""`octavo stage`."""

from typing import Annotated

import typer


def stage(
    name: Annotated[str, typer.Argument(metavar="STAGE", help="A stage of dvc.yaml, from plan to publish.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[MODEL [RUNTIME]]", show_default=False)] = None,
) -> None:
    """Run one stage of the pipeline. dvc.yaml calls this; use "dvc repro"."""
    from octavo.pipeline import entry

    entry.run(name, arguments or [])
