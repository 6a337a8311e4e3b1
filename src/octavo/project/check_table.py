"""Checked results as Markdown, for a comment on a pull request."""

import logging
from collections.abc import Mapping
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.measure.result import Result
from octavo.project.check import Checked
from octavo.report import words
from octavo.tracking.registry.rival import Rival, rivals
from octavo.tracking.runs.fields import plain

log = logging.getLogger(__name__)

MARKS = {"pass": "✅", "fail": "❌", "undecided": "⚠️"}
HEADER = ("model", "gate", "score", "float", "speed", "size", "change from the champion")


def markdown(checked: Checked) -> str:
    known = _rivals(checked.results, checked.root)
    rows = [_row(result, known) for result in checked.results]
    rows += [(plain(name), "⏭️ Skipped", *"–" * 5) for name in checked.skipped]
    lines = [f"| {' | '.join(row)} |" for row in (HEADER, ["---"] * len(HEADER), *rows)]
    for result in (result for result in checked.results if result.verdict.status != "pass"):
        lines += ["", f"**{plain(result.name)}:** {plain(result.verdict.summary)}"]
        for action in result.verdict.actions:
            lines += ["", plain(action.why), "", *(f"    {line}" for line in action.lines)]
    return "\n".join([*lines, *(f"\n{plain(why)}" for why in checked.skipped.values())])


def _rivals(results: list[Result], root: Path) -> Mapping[str, Rival] | None:
    """The verdicts stand without the store, so its absence fails no check."""
    try:
        return rivals(results, root)
    except OctavoError as error:
        log.warning("The champions are not known: %s", error)
        return None


def _row(result: Result, known: Mapping[str, Rival] | None) -> tuple[str, ...]:
    before = result.evaluation.reference.metrics.get(result.metric)
    return (
        plain(result.name),
        f"{MARKS[result.verdict.tone]} {result.verdict.title}",
        f"{words.metric_name(result.metric)} {words.score(result.score.value, result.metric)}",
        words.score(before.value, result.metric) if before else "–",
        f"{result.speedup.value:.2f}×",
        f"{words.size(result.quantized.bytes)} ({result.size_ratio:.2f}×)",
        "not known" if known is None else _change(result, known.get(result.name)),
    )


def _change(result: Result, rival: Rival | None) -> str:
    if rival is None:
        return "there is none"
    if rival.version is None:
        return "it is the first champion"
    against = f"v{rival.version}, which it replaced" if rival.replaced else f"v{rival.version}"
    if rival.measured is None:
        return f"can't be compared with {against}, which was measured otherwise"
    gain = result.score.value - rival.measured.score
    score = f"{words.signed(gain, result.metric)} {words.change_unit(result.metric)}"
    size = f", size {result.quantized.bytes / 1e6 / rival.size_mb - 1:+.0%}" if rival.size_mb else ""
    return f"{score.strip()}, speed {result.speedup.value / rival.measured.speedup - 1:+.0%}{size} against {against}"
