"""octavo quantize"""

from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import (
    DATA_HELP,
    FAILED_GATE,
    HostName,
    Json,
    Model,
    Overrides,
    Strict,
    print_json,
    quiet_stdout,
)


def quantize(
    model: Model,
    out: Annotated[Path, typer.Option("-o", metavar="OUT.onnx", help="The file to write.")],
    data: Annotated[str | None, typer.Option(metavar="PATH", help=f"Images to calibrate on: {DATA_HELP}")] = None,
    eval_data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Images to score on. By default, a part of --data.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the evidence as one HTML page.")] = None,
    register: Annotated[str | None, typer.Option(metavar="NAME", help="Put the file in the MLflow registry.")] = None,
    host: HostName = None,
    strict: Strict = False,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Quantize a model, and tell what it gained and lost.

    Exits with 3 where the file was written but fails the quality gate.
    """
    with quiet_stdout():
        result = octavo.quantize(
            model,
            data,
            out,
            eval_data=eval_data,
            report=report,
            register=register,
            overrides=overrides or (),
            host=host,
        )
    if json:
        print_json(result.model_dump(mode="json", exclude={"evaluations": {"__all__": {"examples"}}}))
    else:
        from octavo.report.summary import show

        show([result])
        if result.verdict.status == "pass":
            print(f"Ship {out}.")
    if result.verdict.blocks(strict):
        raise typer.Exit(FAILED_GATE)
