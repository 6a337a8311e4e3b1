"""What several commands share: arguments and JSON output."""

import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated

import typer

MODEL_HELP = "A spec file, a model file, a URL, hf://owner/repo[/file], a catalog name, or models:/NAME@alias."
DATA_HELP = (
    "a folder, a label list, a COCO or YOLO file, an .npz file, an archive or a URL. By default, the spec's own."
)

CalibrationData = Annotated[str | None, typer.Option(metavar="PATH", help=f"Images to calibrate on: {DATA_HELP}")]
EvalData = Annotated[str | None, typer.Option(metavar="PATH", help="Images to score on. By default, a part of --data.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option("-S", metavar="KEY=VALUE", help="Set a key of the spec, such as preprocess.mean=0.5."),
]
HostName = Annotated[
    str | None,
    typer.Option(
        "--host", metavar="USER@HOST", help="Time on that machine, through ssh. It needs NumPy and the runtime."
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 3 unless the verdict is a pass.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]


def quiet_stdout() -> AbstractContextManager[object]:
    """Sends whatever a library or the user's own code prints to stderr, so that stdout holds the answer alone."""
    return redirect_stdout(sys.stderr)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))
