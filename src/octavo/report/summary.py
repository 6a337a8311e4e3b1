"""Results in the terminal. Every cell is plain text, so a name with brackets is never taken for markup."""

from collections.abc import Iterable, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from octavo.core import tables
from octavo.measure.race import Race
from octavo.measure.result import Result
from octavo.measure.status import COLOURS
from octavo.measure.timing import Timing, Untimed
from octavo.report import race as wording
from octavo.report import words
from octavo.runtimes.machine import fingerprint
from octavo.tasks import metric_named


def show(results: Sequence[Result], skipped: Mapping[str, str] | None = None) -> None:
    """One line of figures for each model, then each verdict in words."""
    table = _table(["model", "score"], ["float", "quantized", "latency", "speed", "size"], ["gate"])
    lines = []
    for result in results:
        metric, evaluation = next(iter(words.judged(result))), result.evaluation
        before, timing = evaluation.reference.metrics.get(metric), result.benchmark.quantized
        cells = (
            result.name,
            words.metric_name(metric, result),
            words.score(before.value, metric) if before else "–",
            words.score(evaluation.quantized.metrics[metric].value, metric),
            words.duration(timing.p50_ms) if timing else "–",
            f"{result.speedup.value:.2f}×",
            f"{result.size_ratio:.2f}×",
        )
        table.add_row(*map(Text, cells), Text(result.verdict.title.lower(), COLOURS[result.verdict.status]))
        lines += [f"{result.name}: {result.verdict.summary}", *(f"  {note}" for note in words.notes(result))]
        lines += [f"  {line}" for line in _search(result)]
        for action in result.verdict.actions:
            lines += [f"  {action.why}{' Run:' if action.lines else ''}", *(f"    {line}" for line in action.lines)]
    _print(table, [*lines, *(skipped or {}).values()])


def _search(result: Result) -> Iterable[str]:
    for trial in result.trials:
        figure = words.figure_in_words(words.trial_figure(trial, result))
        layers = f"{trial.integer_layers} integer layer{'' if trial.integer_layers == 1 else 's'}"
        yield f"Tried {layers}, at {trial.speedup:.2f}× ({words.outcome(trial)}): {figure}."


def show_race(race: Race) -> None:
    """The answer, a table of the entries, what kept any from winning, and the code that runs the winner."""
    metric = metric_named(race.metric, race.task)
    table = _table(["runtime", "file"], ["ms", "speed", metric.words, "size"], ["accuracy"])
    remarks: dict[str, list[str]] = {}
    for row in race.rows:
        figures = f"{row.ms:.3g}" if row.ms < 100 else f"{row.ms:,.0f}", f"{row.speedup.value:.2f}×"
        score = metric.show(row.score.value) if row.score else "–"
        cells = (words.runtime_name(row.runtime), wording.kind(row), *figures, score, words.size(row.bytes))
        style = "bold" if row == race.winner else None
        table.add_row(*map(Text, cells), Text(row.verdict, COLOURS[row.verdict]), style=style)
        said = (*row.findings, *row.reasons) if row == race.winner else row.reasons
        if said and row.ms <= race.winner.ms:
            remarks.setdefault(" ".join(dict.fromkeys(said)), []).append(wording.name(row))
    for entry in race.left_out:
        remarks.setdefault(entry.reason, []).append(wording.name(entry))
    lines = [f"For {' and '.join(names)}: {remark}" for remark, names in remarks.items()]
    lines += [*race.notes, f"Timed with one thread on {race.machine}. The plot is {race.plot}."]
    tables.console().print(Text(f"{race.summary}\n"), soft_wrap=True)
    _print(table, [*lines, "", race.code] if race.winner.keeps_limits else lines)


def show_timings(rows: Sequence[Timing | Untimed], target_ms: float | None = None) -> None:
    table = _table(["model", "runtime"], ["mean", "p50", "p90", "p99", "images/s"])
    lines = []
    for row in rows:
        if isinstance(row, Untimed):
            table.add_row(*map(Text, (row.model, row.runtime, *"–" * 5)))
            lines.append(f"{row.model}: {row.error}")
            continue
        times = map(words.duration, (row.mean_ms, row.p50_ms, row.p90_ms, row.p99_ms))
        table.add_row(*map(Text, (row.model, row.runtime, *times, f"{row.throughput:,.1f}")))
        lines.append(f"{row.model} on {row.setting}: {'; '.join(_details(row, target_ms))}.")
    machine = next((row.host for row in rows if isinstance(row, Timing) and row.host), fingerprint())
    _print(table, [*lines, f"Measured on {machine}."])


def _details(row: Timing, target_ms: float | None) -> Iterable[str]:
    yield f"{row.runs:,} runs"
    if row.enqueue_ms is not None:
        yield f"enqueue {words.duration(row.enqueue_ms)} of {words.duration(row.p50_ms)} in total"
    if row.warmup_s is not None:
        yield f"{row.kernels} kernels, {'from the cache' if row.jit_cached else 'compiled'} in {row.warmup_s:.1f} s"
    if row.flops is not None:
        yield f"{row.flops / 1e9:.3g} GFLOP a run, at {row.gflops:.3g} GFLOPS"
    if row.gflops_needed is not None:
        yield f"{target_ms:g} ms needs {row.gflops_needed:,.4g} GFLOPS"


def _table(first: Sequence[str], numbers: Sequence[str], last: Sequence[str] = ()) -> Table:
    table = tables.plain_table()
    for name in (*first, *numbers, *last):
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold", no_wrap=name in numbers)
    return table


def _print(table: Table, lines: Sequence[str]) -> None:
    console = tables.console()
    if table.row_count:
        console.print(table, "")
    for line in lines:
        console.print(Text(line), soft_wrap=True)
