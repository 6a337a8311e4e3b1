"""The report stage: results as pages and plots for people."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from octavo.core import files
from octavo.measure.result import Result
from octavo.report import page, plots

PAGE = "report.html"


def write_page(
    results: Sequence[Result],
    out: Path,
    skipped: Mapping[str, str] | None = None,
    models: Mapping[str, Path] | None = None,
) -> Path:
    """One self-contained HTML file. `skipped` says why a model has no result, and `models` where its file is."""
    files.write(out, page.render(results, skipped, models))
    return out


def write_plots(result: Result, folder: Path) -> list[Path]:
    """Those of tradeoff.png, classes.png, layers.png, search.png and operators.png that the result has data for."""
    drawn = {folder / f"{name}.png": png for name, png in plots.pngs(result).items()}
    for path, png in drawn.items():
        files.write(path, png)
    return list(drawn)
