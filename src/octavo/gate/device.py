"""What the makers' tools said of a file, and the RAM that they found it to need."""

from collections.abc import Sequence

from octavo.config.spec import Gate
from octavo.gate.limits import Bound, check, exactly
from octavo.measure.makers.base import ToolCheck
from octavo.measure.result import Check

TOOL, MAX_RAM = "tool", "max_ram_kb"


def device_checks(gate: Gate, tools: Sequence[ToolCheck]) -> list[Check]:
    """RAM is judged by the first tool that reports it."""
    checks = [
        Check(
            key=TOOL,
            limit=0,
            estimate=exactly(each.status == "fail"),
            status=each.status,
            point_passes=each.status != "fail",
            sentence=each.sentence,
        )
        for each in tools
    ]
    for each in tools:
        if gate.max_ram_kb is not None and each.ram_kb is not None:
            bound = Bound(MAX_RAM, gate.max_ram_kb, True, f"By {each.title}, it needs {{}} of RAM", " kB", decimals=1)
            return [*checks, check(bound, exactly(each.ram_kb))]
    return checks
