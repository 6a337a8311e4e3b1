"""octavo ui"""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from octavo.cli.store_options import TrackingUri


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port on 127.0.0.1.")] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the page, when run from a terminal.")] = True,
    tracking_uri: TrackingUri = None,
) -> None:
    """Browse the runs and the registry in MLflow's UI, until Ctrl-C."""
    from octavo.commands.store import ui

    def ready(address: str) -> None:
        print(f"MLflow is at {address}", flush=True)
        if browser and sys.stdout.isatty():
            typer.launch(address)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with suppress(KeyboardInterrupt):
        ui(port, ready, tracking_uri)
