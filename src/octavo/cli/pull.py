"""octavo pull"""

from pathlib import Path
from typing import Annotated

import typer

from octavo.cli.store_options import TrackingUri


def pull(
    reference: Annotated[str, typer.Argument(metavar="NAME[@alias|/version]", help="A bare name means the champion.")],
    out: Annotated[Path, typer.Option("-o", "--out", "--output", metavar="FILE", help="The ONNX file to write.")],
    tracking_uri: TrackingUri = None,
) -> None:
    """Fetch a registered model as one ONNX file."""
    from octavo.tracking.registry.pull import pull

    pulled = pull(reference, out, tracking_uri)
    print(f"Wrote {pulled.name} version {pulled.version} to {pulled.path} (sha256 {pulled.sha256}).")
