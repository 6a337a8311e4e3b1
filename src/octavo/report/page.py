"""The report: one HTML page with no script, and nothing to fetch."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from octavo.measure.result import Result
from octavo.metrics.closeness import SQNR
from octavo.report import plots, words
from octavo.sources.urls import redact
from octavo.tasks import metric_named


def render(
    results: Sequence[Result], skipped: Mapping[str, str] | None = None, files: Mapping[str, Path] | None = None
) -> str:
    """`skipped` gives each model without a result its cause and remedy, and `files` each other its quantized file."""
    environment = Environment(
        loader=PackageLoader("octavo.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(words=words, chart=_chart, redact=redact, metric_named=metric_named, SQNR=SQNR)
    return environment.get_template("page.html").render(results=results, skipped=skipped or {}, files=files or {})


def _chart(result: Result, against: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.tradeoff_svg(result, against)).decode()
