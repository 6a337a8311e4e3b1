"""The commands that open an MLflow store."""

import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import Json, print_json
from octavo.core.errors import OctavoError
from octavo.tracking.store.names import CHAMPION

TrackingUri = Annotated[
    str | None,
    typer.Option(metavar="URI", help="The MLflow store. Default: MLFLOW_TRACKING_URI, else the project's mlflow.db."),
]
_TABLE_ROWS = 50
_RUNS_HELP = "A model, NAME/version, NAME@alias, a DVC experiment or a run's id. Default: all runs."


def compare(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUNS]...", help=_RUNS_HELP, show_default=False)] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"The newest N. Default: {_TABLE_ROWS} in a table, else all.")
    ] = None,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print only CSV on stdout.")] = False,
    tracking_uri: TrackingUri = None,
) -> None:
    """Set runs side by side, with only the parameters that differ."""
    if json and csv:
        raise OctavoError("expected one of --json and --csv, and got both. Choose one.")

    from octavo.commands.store import compare
    from octavo.core.tables import console
    from octavo.tracking.runs import tables

    rows = compare(runs or (), limit or (None if json or csv else _TABLE_ROWS), tracking_uri)
    if not rows:
        logging.getLogger(__name__).info("The store has no runs yet. `dvc repro` makes some.")
    if json:
        print_json(tables.as_json(rows))
    elif csv:
        print(tables.as_csv(rows), end="")
    else:
        for part in tables.as_tables(rows):
            console().print(part)


def pull(
    reference: Annotated[str, typer.Argument(metavar="NAME[@alias|/version]", help="A bare name means the champion.")],
    out: Annotated[Path, typer.Option("-o", metavar="FILE", help="The .onnx or .tflite file to write.")],
    tracking_uri: TrackingUri = None,
) -> None:
    """Fetch a registered model as one file."""
    pulled = octavo.pull(reference, out, tracking_uri=tracking_uri)
    print(f"Wrote {pulled.name} version {pulled.version} to {pulled.path} (sha256 {pulled.sha256}).")
    weights = f", from the float weights {pulled.float_weights}" if pulled.float_weights else ""
    if pulled.target:
        print(f"It is made for the target {pulled.target}{weights}.")


def promote(
    reference: Annotated[str, typer.Argument(metavar="NAME[/version]", help="The version to make champion.")],
    why: Annotated[str | None, typer.Option("--why", metavar="TEXT", help="Kept with your name.")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the champion before this one.")] = False,
    history: Annotated[bool, typer.Option("--history", help="List the alias's moves, and change nothing.")] = False,
    alias: Annotated[str, typer.Option(metavar="NAME", help="Only a target's alias, as champion-x86-vnni.")] = CHAMPION,
    tracking_uri: TrackingUri = None,
) -> None:
    """Make a version the champion, whatever the rule says, or roll back."""
    if history and (rollback or why):
        raise OctavoError("--history changes nothing, so it takes neither --why nor --rollback. Leave one side out.")

    from octavo.commands import store as job

    if history:
        for past in job.moves(reference, tracking_uri, alias):
            print(f"{past.when:%Y-%m-%d %H:%M} UTC  version {past.version}  by {past.who}: {past.why}")
    elif move := job.promote(reference, why, rollback=rollback, alias=alias, tracking_uri=tracking_uri):
        replaced = f" in place of version {move.previous}" if move.previous else ""
        print(f"Version {move.version} is now the {alias}{replaced}, by {move.who}: {move.why}")
    else:
        print(f"{reference} is the {alias} already.")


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
