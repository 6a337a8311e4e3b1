"""octavo pull"""

from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.store_options import TrackingUri


def pull(
    reference: Annotated[str, typer.Argument(metavar="NAME[@alias|/version]", help="A bare name means the champion.")],
    out: Annotated[Path, typer.Option("-o", metavar="FILE", help="The ONNX file to write.")],
    tracking_uri: TrackingUri = None,
) -> None:
    """Fetch a registered model as one ONNX file."""
    pulled = octavo.pull(reference, out, tracking_uri=tracking_uri)
    print(f"Wrote {pulled.name} version {pulled.version} to {pulled.path} (sha256 {pulled.sha256}).")
    weights = f", from the float weights {pulled.float_weights}" if pulled.float_weights else ""
    if pulled.target:
        print(f"It is made for the target {pulled.target}{weights}.")
