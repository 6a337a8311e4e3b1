"""Whether a champion still fits the device. One that doesn't is of no use, however well it scores."""

from collections.abc import Sequence

from mlflow.entities import Run

from octavo.measure.result import Result
from octavo.tracking.runs import fields


def misfit(runs: Sequence[Run], result: Result) -> str | None:
    """What the file of `runs`, newest first, fails and the file of `result` passes. It goes on from "version 1".

    These findings hold whatever the images, so the newest that was logged serves.
    """
    theirs = {key: value for run in reversed(runs) for key, value in run.data.metrics.items()}
    ours, gate, tools = fields.metrics(result), result.spec.gate, result.evaluation.tools
    for tool in tools:
        if tool.status == "pass" and theirs.get(f"{tool.tool}_accepts") == 0:
            return f"is refused by {tool.title}"

    # Each key of the gate, with its metric and the factor between their units.
    limits = {"max_size": ("size_ratio", 1), "max_file_kb": ("size_mb", 1000)}
    if tool_with_ram := next((tool.tool for tool in tools if tool.ram_kb is not None), None):
        limits["max_ram_kb"] = f"{tool_with_ram}_ram_kb", 1
    for key, (metric, factor) in limits.items():
        limit = getattr(gate, key)
        if limit is not None and ours[metric] <= limit / factor < theirs.get(metric, 0):
            return f"is over gate.{key} ({factor * theirs[metric]:,.6g} against {limit:,.6g})"
    return None
