"""octavo promote"""

from typing import Annotated

import typer

from octavo.cli.store_options import TrackingUri
from octavo.core.errors import OctavoError
from octavo.tracking.store.names import CHAMPION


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
