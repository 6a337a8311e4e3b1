"""Trying a grid of settings, and telling what came of it."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rich.table import Table
from rich.text import Text

from octavo.core import tables
from octavo.core.errors import OctavoError
from octavo.jobs.publish import check_store
from octavo.report import words
from octavo.sweep import experiments, grid
from octavo.sweep.pareto import Ranking, Trial, rank

log = logging.getLogger(__name__)


def sweep(root: Path, axes: Sequence[str], ray: str | None = None, jobs: int = 1) -> list[Ranking]:
    combinations = grid.combinations(root, axes)
    log.info("Sweeping %d %s.", len(combinations), "combination" if len(combinations) == 1 else "combinations")
    trials = on_ray(ray, root, combinations) if ray else experiments.run(root, combinations, jobs)
    if not trials:
        raise OctavoError("the sweep gave no result. Mend the cause given above, and run it again.")
    return rank(trials)


def on_ray(address: str, root: Path, combinations: Sequence[grid.Combination]) -> list[Trial]:
    """The trials that ended well. One that fails is named, and the rest go on."""
    if find_spec("ray") is None:
        raise OctavoError('--ray needs Ray, which is not installed. In Octavo\'s folder, run: pip install ".[ray]"')
    from octavo.sweep.cluster import connection, driver

    check_store(root)
    with connection.connected(address):
        return driver.sweep(root, combinations)


def as_json(rankings: Sequence[Ranking]) -> list[dict[str, object]]:
    return [_row(trial, ranking) for ranking in rankings for trial in ranking.trials]


def show(rankings: Sequence[Ranking]) -> None:
    console = tables.console()
    for ranking in rankings:
        first = ranking.trials[0].result
        heading = f"{first.name}, on {first.evaluation_data.samples:,} images of {first.evaluation_data.name}"
        console.print("", Text(heading, "bold"), _table(ranking), sep="\n")
        console.print("* is the Pareto front: no other file is at once as accurate, as fast and as small.")
        console.print(Text(_advice(ranking)), soft_wrap=True)


def _table(ranking: Ranking) -> Table:
    table = tables.plain_table()
    metric = ranking.trials[0].result.metric
    for name in ("", "settings", words.metric_name(metric), "speed", "size", "gate", "version", "experiment"):
        table.add_column(name, overflow="fold")
    for trial in ranking.trials:
        result = trial.result
        cells = (
            "*" if trial in ranking.pareto_front else "",
            " ".join(trial.settings),
            words.score(result.score.value, metric),
            f"{result.speedup.value:.2f}×",
            words.size(result.quantized.bytes),
            result.verdict.title.lower(),
            str(trial.version),
            trial.experiment or "–",
        )
        table.add_row(*map(Text, cells))
    return table


def _advice(ranking: Ranking) -> str:
    if (chosen := ranking.recommended) is None:
        return f"No recommendation: {ranking.why}"
    name = chosen.result.name
    lines = [
        f"Recommended: {' '.join(chosen.settings)}; {ranking.why}",
        f"  octavo pull {name}/{chosen.version} -o {chosen.result.file_name}",
    ]
    return "\n".join([*lines, f"  dvc exp apply {chosen.experiment}"] if chosen.experiment else lines)


def _row(trial: Trial, ranking: Ranking) -> dict[str, object]:
    result = trial.result
    return {
        "model": result.name,
        "settings": trial.settings,
        "experiment": trial.experiment,
        "version": trial.version,
        "sha256": result.quantized.sha256,
        "metric": result.metric,
        "score": result.score.value,
        "speedup": result.speedup.value,
        "bytes": result.quantized.bytes,
        "verdict": result.verdict.status,
        "reasons": result.verdict.reasons,
        "pareto": trial in ranking.pareto_front,
        "recommended": trial is ranking.recommended,
    }
