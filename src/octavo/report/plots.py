"""The plots, for the page, DVC and MLflow. The same result gives the same bytes."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from octavo.measure.race import Race
from octavo.measure.result import Result
from octavo.report import words
from octavo.report.race import name as entry_name
from octavo.tasks import metric_named

FLOAT, QUANTIZED, MISSED, INK, RULE = "#8a94a3", "#1f5fbf", "#b3261e", "#1b2330", "#e3e7ed"
LEGEND_ABOVE: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "columnspacing": 1}
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FLOAT,
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "grid.color": RULE,
    "legend.frameon": False,
    "svg.hashsalt": "octavo",
    "text.color": INK,
    "text.parse_math": False,  # a name with dollar signs is no formula
    "xtick.color": "#566070",
    "ytick.color": "#566070",
}


def pngs(result: Result) -> dict[str, bytes]:
    """Each plot that the result has data for, by name."""
    drawn = {"tradeoff": overview([result])}
    bars: list[tuple[str, int, Callable[[Axes, Result], None]]] = [
        ("classes", len(words.classes(result)[: words.MAX_CLASSES]), _classes),
        ("layers", len(words.worst_layers(result)), _layers),
        ("search", 8 if result.trials else 0, _search),
        ("operators", words.MAX_OPERATORS if result.benchmark.quantized_profile else 0, _operators),
    ]
    for name, rows, draw in bars:
        if rows:
            with _figure(8, 1.4 + 0.3 * rows) as figure:
                draw(figure.subplots(), result)
                drawn[name] = _save(figure, "png")
    return drawn


def overview(results: Sequence[Result]) -> bytes:
    """A PNG of accuracy against latency and size, with one row for each model."""
    with _figure(8, 3 * len(results)) as figure:
        for row, result in enumerate(results):
            for column, against in enumerate(("latency", "size")):
                axes = figure.add_subplot(len(results), 2, 2 * row + column + 1)
                _tradeoff(axes, result, against)
                axes.set_title("" if column else _short(result.name, 18))
        return _save(figure, "png")


def tradeoff_svg(result: Result, against: str) -> bytes:
    with _figure(*(9, 4.2) if against == "search" else (4.4, 2.7)) as figure:
        if against == "search":
            _search(figure.subplots(), result)
        else:
            _tradeoff(figure.subplots(), result, against)
        return _save(figure, "svg")


def race(found: Race) -> bytes:
    """A PNG of accuracy against time. Each entry has its own colour, and a cross marks one that may not win."""
    metric = metric_named(found.metric, found.task)
    with _figure(9, 4.2) as figure:
        axes = figure.subplots()
        for index, row in enumerate(found.rows):
            colour, wins = f"C{index}", row == found.winner and row.keeps_limits
            label = entry_name(row).removeprefix("the ") + (" (winner)" if wins else "")
            if (score := row.score) is None:
                axes.axvline(row.ms, color=colour, linestyle="--", linewidth=1.2, label=label)
                continue
            axes.plot((row.ms, row.ms), (score.low, score.high), color=colour, linewidth=1.2)
            marker = "*" if wins else "o" if row.keeps_limits else "X"
            axes.plot(row.ms, score.value, marker, color=colour, markersize=16 if wins else 8, label=label)
        axes.set(xlim=(0, 1.1 * found.rows[-1].ms), xlabel="median latency (ms)")
        axes.set_ylabel(f"{metric.words} ({metric.unit})" if metric.unit else metric.words)
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return _save(figure, "png")


def _search(axes: Axes, result: Result) -> None:
    """Plots the figure that decided most trials, and of several the chosen trial's."""
    chosen_first = sorted(result.trials, key=lambda trial: not trial.chosen)
    deciding = [words.trial_figure(trial, result) for trial in chosen_first]
    plotted = max(deciding, key=lambda figure: sum(other.words == figure.words for other in deciding))
    for trial in result.trials:
        figure = next((f for f in trial.figures if f.words == plotted.words), words.trial_figure(trial, result))
        colour = QUANTIZED if trial.chosen else FLOAT if trial.keeps_limits else MISSED
        marker, x, y = "o" if trial.keeps_limits else "X", trial.speedup, figure.estimate
        axes.plot(trial.speedup_interval or (x, x), (y.value, y.value), color=colour, linewidth=1, alpha=0.35)
        axes.plot((x, x), (y.low, y.high), color=colour, linewidth=1.2)
        axes.plot(x, y.value, marker, color=colour, markersize=7, label=words.outcome(trial))
        axes.annotate(f"{trial.integer_layers} layers", (x, y.value), (5, 5), textcoords="offset points", fontsize=9)
    axes.axhline(
        plotted.limit, color=MISSED, linestyle="--", linewidth=1.2, label=f"{plotted.key} = {plotted.limit:.4g}"
    )
    axes.set(xlabel="speed over float (×)", ylabel=plotted.words)
    if 0 < 5 * plotted.limit < axes.get_ylim()[1]:  # one ruined file would flatten all the others
        axes.set_yscale("symlog", linthresh=plotted.limit)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(0.1)
    axes.grid(axis="y")
    entries = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    axes.legend(entries.values(), entries, ncols=4, handletextpad=0.4, **LEGEND_ABOVE)


def _tradeoff(axes: Axes, result: Result, against: str) -> None:
    timings = (result.benchmark.reference, result.benchmark.quantized)
    if against == "size":
        places, label = [result.reference.bytes / 1e6, result.quantized.bytes / 1e6], "size (MB)"
    else:
        places, label = [timing.p50_ms if timing else 0 for timing in timings], "median latency (ms)"
    estimates = (result.evaluation.reference.metrics.get(result.metric), result.score)
    for name, colour, x, estimate in zip(("float", "quantized"), (FLOAT, QUANTIZED), places, estimates, strict=True):
        if estimate is None:  # a distance from the float model, which has none of its own
            axes.axvline(x, color=colour, linestyle="--", linewidth=1.2, label=name)
            continue
        errors = [[max(estimate.value - estimate.low, 0)], [max(estimate.high - estimate.value, 0)]]
        axes.errorbar(x, estimate.value, errors, color=colour, linewidth=1.4, capsize=3)
        axes.plot(x, estimate.value, "o", color=colour, markersize=8, label=name)
    metric = metric_named(result.metric, result.spec.task)
    axes.margins(y=0.3)
    if metric.unit == "%":
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -0.05 * high), min(high, 100 + 0.05 * (100 - low)))
    axes.set(xlim=(0, 1.15 * max(places) or 1), xlabel=label)
    axes.set_ylabel(f"{metric.words} ({metric.unit})" if metric.unit else metric.words)
    axes.locator_params(nbins=5)
    axes.grid(axis="y")
    axes.legend(ncols=2, handletextpad=0.2, **LEGEND_ABOVE)


def _classes(axes: Axes, result: Result) -> None:
    classes = words.classes(result)
    shown = classes[: words.MAX_CLASSES]
    names = [row.name if row.count is None else f"{_short(row.name, 28)} ({row.count:,})" for row in shown]
    _paired(axes, names, [row.reference for row in shown], [row.quantized for row in shown])
    which = "by class" if shown == classes else f"for the {len(shown)} classes that lose most"
    metric = metric_named(result.metric, result.spec.task)
    axes.set_title(f"{_short(result.name)}: {metric.words} {which}")
    axes.set_ylabel("" if shown[0].count is None else f"class ({words.counted(result)})")
    axes.set(xlabel=metric.unit, xlim=(0, words.full_scale(result)))


def _layers(axes: Axes, result: Result) -> None:
    shown = words.worst_layers(result)
    names = [_short(layer.name) + ("" if layer.quantized else " (float)") for layer in shown]
    colours = [QUANTIZED if layer.quantized else FLOAT for layer in shown]
    axes.barh(range(len(shown)), [100 * layer.loss for layer in shown], 0.6, color=colours, tick_label=names)
    axes.set(title=f"{_short(result.name)}: the layers that lose most", xlabel="share of the output's error (%)")
    axes.invert_yaxis()


def _operators(axes: Axes, result: Result) -> None:
    times: dict[str, list[float]] = {}
    for column, profile in enumerate((result.benchmark.reference_profile, result.benchmark.quantized_profile)):
        for operator in profile.operators if profile else ():
            times.setdefault(operator.op, [0, 0])[column] += operator.ms
    names = sorted(times, key=lambda name: -max(times[name]))[: words.MAX_OPERATORS]
    _paired(axes, names, [times[name][0] for name in names], [times[name][1] for name in names])
    runtime = words.runtime_name(result.benchmark.runtime)
    axes.set(title=f"{_short(result.name)}: time by operator on {runtime}", xlabel="ms")


def _paired(axes: Axes, names: Sequence[str], before: Sequence[float], after: Sequence[float]) -> None:
    rows = range(len(names))
    axes.barh([row - 0.19 for row in rows], before, 0.36, color=FLOAT, label="float")
    axes.barh([row + 0.19 for row in rows], after, 0.36, color=QUANTIZED, label="quantized")
    axes.set_yticks(rows, [_short(name) for name in names])
    axes.invert_yaxis()
    axes.grid(axis="x")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _short(name: str, limit: int = 36) -> str:
    name = " ".join(name.split())
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page shows every name in the browser's fonts
        yield Figure((width, height), dpi=120)


def _save(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    left_out = ["Software"] if kind == "png" else ["Date", "Creator"]
    figure.savefig(buffer, format=kind, metadata=dict.fromkeys(left_out))
    return buffer.getvalue()
