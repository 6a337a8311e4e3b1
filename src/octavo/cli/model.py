"""The commands for one model. Each imports its work only when it is run, so that `--help` is quick."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import octavo
from octavo.cli.options import (
    DATA_HELP,
    MODEL_HELP,
    CalibrationData,
    EvalData,
    HostName,
    Json,
    Model,
    Overrides,
    Strict,
    print_json,
    quiet_stdout,
)
from octavo.cli.status import FAILED_GATE
from octavo.core.errors import OctavoError

if TYPE_CHECKING:
    from octavo.commands.evaluate import Evaluated

MOST_CLASSES_SHOWN = 20


def export(
    model: Model,
    out: Annotated[Path, typer.Option("-o", metavar="OUT.onnx", help="The file to write.")],
    overrides: Overrides = None,
) -> None:
    """Write the checked float32 model as one ONNX file."""
    exported = octavo.export(model, out, overrides=overrides or ())
    print(f"Wrote {out} ({exported.bytes / 1e6:.2f} MB).")


def quantize(
    model: Model,
    out: Annotated[Path, typer.Option("-o", metavar="OUT.onnx", help="The file to write.")],
    data: CalibrationData = None,
    eval_data: EvalData = None,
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


def evaluate(
    model: Model,
    data: Annotated[str | None, typer.Option(metavar="PATH", help=f"Images to score on: {DATA_HELP}")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Also score how close the answers stay to this model's.")
    ] = None,
    runtime: Annotated[
        str | None,
        typer.Option(metavar="R", help="onnxruntime, tinygrad, openvino or litert."),
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Score a seeded sample of N images.")] = None,
    predictions: Annotated[Path | None, typer.Option(metavar="CSV", help="Write every answer to a table.")] = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Score a model by labels, or against another model."""
    with quiet_stdout():
        found = octavo.evaluate(
            model,
            data,
            reference=reference,
            runtime=runtime,
            limit=limit,
            predictions=predictions,
            overrides=overrides or (),
        )
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        print("\n".join(_lines(found)))


def _lines(found: "Evaluated") -> list[str]:
    from octavo.tasks import metric_named

    width = max(14, *(len(name) + 1 for name in found.metrics))
    lines = [f"{found.samples:,} images" + (f", and {found.skipped} corrupt ones skipped" if found.skipped else "")]
    for name, value in found.metrics.items():
        low, high = found.intervals[name]
        places = max(metric_named(name).decimals, 2)
        lines.append(f"{name:<{width}}{value:7.{places}f}   95% interval {low:.{places}f} to {high:.{places}f}")
    classes, title = list(found.per_class.items()), "By class"
    if len(classes) > MOST_CLASSES_SHOWN:
        title = f"The 10 weakest of {len(classes):,} classes (--json has all)"
        classes = sorted(classes, key=lambda item: item[1])[:10]
    for heading, rows in ((title, classes), ("By output, in dB", list(found.per_output.items()))):
        if rows:
            lines += ["", heading, *(f"{value:7.2f}  {name}" for name, value in rows)]
    return lines


def bench(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP, show_default=False)],
    runtime: Annotated[
        list[str] | None,
        typer.Option(metavar="R", help="onnxruntime, tinygrad, openvino, litert, or all."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="An ONNX Runtime provider or a tinygrad device. CPU by default.")
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", help="Threads, for all runtimes but tinygrad.")] = 1,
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
    """Time any ONNX or .tflite models on random inputs, side by side."""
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


def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Images, or folders of them.")],
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each answer on a copy of its image.")] = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Show a model's labels, boxes or points for some images."""
    with quiet_stdout():
        predictions = octavo.predict(model, images, draw=draw, overrides=overrides or ())
    if json:
        print_json([prediction.model_dump(exclude_none=True) for prediction in predictions])
        return
    for prediction in predictions:
        print(f"{prediction.image}: {prediction.brief()}", *prediction.lines(), sep="\n  ")


def inspect(model: Model, overrides: Overrides = None, json: Json = False) -> None:
    """Describe a model: inputs, outputs, size, FLOPs, what runs in int8, tensors to cut at, and provenance."""
    from octavo.commands import inspect as job
    from octavo.models.resolve import resolve

    with quiet_stdout():
        found = job.inspect(resolve(model, overrides or (), images=False))
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        print(found.text())


def machine(
    out: Annotated[Path, typer.Option("-o", metavar="FILE.json", help="The file to write.")],
    host: HostName = None,
) -> None:
    """Measure a CPU's kernels, so that files can be planned for it."""
    from octavo.commands.destination import MACHINE, check_destination
    from octavo.machine.measure import measure_machine

    check_destination(out, MACHINE)
    found = measure_machine(host)
    found.save(out)
    print(
        f"Wrote {out} for {found.cpu} ({found.cpu_class}), which multiplies in int8 at {found.int8_gain:.2f}× its "
        f"speed in float. The fitted costs are typically within {found.typical_error:.0%} of the timings.\n"
        f"Plan for it with: -S {shlex.quote(f'quant.machine={out}')}"
    )
