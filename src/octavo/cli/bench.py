"""octavo bench"""

import re
from pathlib import Path
from typing import Annotated

import typer

import octavo
from octavo.cli.options import MODEL_HELP, HostName, Json, Overrides, print_json, quiet_stdout
from octavo.core.errors import OctavoError


def bench(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP, show_default=False)],
    runtime: Annotated[
        list[str] | None, typer.Option(metavar="R", help="onnxruntime (the default), tinygrad, openvino, or all.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="An ONNX Runtime provider or a tinygrad device. CPU by default.")
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", help="Threads for ONNX Runtime and OpenVINO.")] = 1,
    batch: Annotated[int | None, typer.Option(metavar="N", help="The batch size, where it is free.")] = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,3,...", help="An input's shape. Free sizes are otherwise 1.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(metavar="N", help="Timed runs. By default about a second's worth, and at least 20.")
    ] = None,
    target_ms: Annotated[
        float | None, typer.Option(metavar="T", help="Print the GFLOPS that a latency of T ms needs.")
    ] = None,
    beam: Annotated[int, typer.Option(metavar="N", min=0, help="The width of tinygrad's kernel search.")] = 0,
    save_jit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write tinygrad's compiled JIT.")] = None,
    host: HostName = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Time any ONNX models on random inputs, side by side."""
    shapes = dict(map(_parse_shape, shape or ()))
    with quiet_stdout():
        from octavo.report.summary import show_timings

        rows = octavo.bench(
            models,
            runtime=runtime,
            device=device,
            threads=threads,
            batch=batch,
            shapes=shapes,
            runs=runs,
            target_ms=target_ms,
            beam=beam,
            save_jit=save_jit,
            overrides=overrides or (),
            host=host,
        )
    if json:
        print_json([row.model_dump(mode="json", exclude_none=True) for row in rows])
    else:
        show_timings(rows, target_ms)


def _parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.split(r"\s*[,x× ]\s*", sizes.strip("[]() ").lower())
    if not name or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise OctavoError(f'--shape: expected a name and sizes above 0, such as images=1,3,640,640, received "{text}".')
    return name.strip(), tuple(map(int, parts))
