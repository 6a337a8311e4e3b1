"""Results in the terminal. Every cell is plain text, so a name with brackets is never taken for markup."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from octavo.measure.profile import Profile
from octavo.measure.result import Result
from octavo.measure.timing import Timing, Untimed
from octavo.report import words
from octavo.runtimes.machine import fingerprint

COLOURS = {"pass": "green", "fail": "red", "undecided": "yellow"}


def show(results: Sequence[Result], skipped: Mapping[str, str] | None = None) -> None:
    """One line of figures for each model, then each verdict in words."""
    table = _table(["model", "score"], ["float", "quantized", "latency", "speed", "size"], ["gate"])
    lines = []
    for result in results:
        before, timing = result.evaluation.reference.metrics.get(result.metric), result.benchmark.quantized
        cells = (
            result.name,
            words.metric_name(result.metric),
            words.score(before.value, result.metric) if before else "–",
            words.score(result.score.value, result.metric),
            words.duration(timing.p50_ms) if timing else "–",
            f"{result.speedup.value:.2f}×",
            f"{result.size_ratio:.2f}×",
        )
        table.add_row(*map(Text, cells), Text(words.status(result).lower(), COLOURS[words.tone(result)]))
        lines += [f"{result.name}: {result.verdict.summary}", *(f"  {note}" for note in words.notes(result))]
    lines += [f"{name}: skipped. {why}" for name, why in (skipped or {}).items()]
    _print(table, lines)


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
    _print(table, [*lines, f"Measured on {fingerprint()}."])


def profile_table(profile: Profile) -> Table:
    table = _table(["operator", "data"], ["nodes", "time", "share"])
    for row in profile.operators:
        cells = (
            row.op,
            "8-bit" if row.integer else "float",
            str(row.nodes),
            words.duration(row.ms),
            f"{row.share:.0%}",
        )
        table.add_row(*map(Text, cells))
    return table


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
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in (*first, *numbers, *last):
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold", no_wrap=name in numbers)
    return table


def _print(table: Table, lines: Sequence[str]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a pipe or a log has no edge to fold at
    if table.row_count:
        console.print(table, "")
    for line in lines:
        console.print(Text(line), soft_wrap=True)
