"""`octavo sweep`."""

from typing import Annotated

import typer

from octavo.cli.options import Json, print_json, quiet_stdout


def sweep(
    axes: Annotated[
        list[str] | None,
        typer.Option("-S", metavar="KEY=A,B", help="A key of params.yaml, and the values to try for it."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="DVC experiments to run at once. More than 1 disturbs timings.")] = 1,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, without DVC experiments.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try every combination of some settings, and recommend one.

    Example: octavo sweep -S quant.per_channel=true,false -S quant.calibration=auto,minmax
    """
    from octavo.core.root import find_root

    root = find_root()
    from octavo.sweep import run as sweeping

    with quiet_stdout():
        rankings = sweeping.sweep(root, axes or [], ray, jobs)
    if as_json:
        print_json(sweeping.as_json(rankings))
    else:
        sweeping.show(rankings)
