"""octavo predict"""

from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import Json, Model, Overrides, print_json, quiet_stdout


def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Images, or folders of them.")],
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each answer on a copy of its image.")] = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Show a model's labels, boxes or points for some images."""
    with quiet_stdout():
        predictions = octavo.predict(model, images, draw=draw, overrides=overrides or ())
    if json:
        print_json([prediction.model_dump(exclude_none=True) for prediction in predictions])
        return
    for prediction in predictions:
        print(f"{prediction.image}: {prediction.brief()}", *prediction.lines(), sep="\n  ")
