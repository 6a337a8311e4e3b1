"""octavo compare"""

import logging
from typing import Annotated

import typer

from octavo.cli.options import Json, print_json
from octavo.cli.store_options import TrackingUri
from octavo.core.errors import OctavoError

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
