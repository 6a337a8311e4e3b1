"""octavo export"""

from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import Model, Overrides


def export(
    model: Model,
    out: Annotated[Path, typer.Option("-o", metavar="OUT.onnx", help="The file to write.")],
    overrides: Overrides = None,
) -> None:
    """Write the checked float32 model as one ONNX file."""
    exported = octavo.export(model, out, overrides=overrides or ())
    print(f"Wrote {out} ({exported.bytes / 1e6:.2f} MB).")
