"""`octavo race`."""

from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import (
    CalibrationData,
    EvalData,
    HostName,
    Json,
    Model,
    Overrides,
    print_json,
    quiet_stdout,
)
from octavo.cli.status import FAILED_GATE


def race(
    model: Model,
    out: Annotated[Path, typer.Option("-o", metavar="FOLDER", help="Where the files and the plot go.")],
    data: CalibrationData = None,
    eval_data: EvalData = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Log each entry in MLflow, and register the best quantized file.")
    ] = None,
    host: HostName = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Find the fastest way to run a model that keeps its accuracy.

    Tries the float model and a quantized file on each installed runtime. Exits with 3 where the float model itself
    fails the quality gate.
    """
    with quiet_stdout():
        found = octavo.race(
            model, data, out, eval_data=eval_data, register=register, overrides=overrides or (), host=host
        )
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        from octavo.report.summary import show_race

        show_race(found)
    if not found.winner.keeps_limits:
        raise typer.Exit(FAILED_GATE)
