"""octavo evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import octavo
from octavo.cli.options import DATA_HELP, Json, Model, Overrides, print_json, quiet_stdout

if TYPE_CHECKING:
    from octavo.commands.evaluate import Evaluated

MOST_CLASSES_SHOWN = 20


def evaluate(
    model: Model,
    data: Annotated[str | None, typer.Option(metavar="PATH", help=f"Images to score on: {DATA_HELP}")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Also score how close the answers stay to this model's.")
    ] = None,
    runtime: Annotated[str, typer.Option(metavar="R", help="onnxruntime, tinygrad or openvino.")] = "onnxruntime",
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
