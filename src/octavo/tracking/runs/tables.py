"""Compared runs as a table, JSON or CSV."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from octavo.core import tables
from octavo.measure.status import COLOURS
from octavo.tracking.runs.comparison import Row
from octavo.tracking.store.names import CHAMPION, target_alias

_NUMBERS = {"drop": ("lost", ".2f"), "speedup": ("speed-up", ".2f"), "p50_ms": ("ms", ".3g"), "size_mb": ("MB", ".3g")}


def as_json(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """`other_machine` and `other_data` mark the runs whose timings or scores don't compare with the newest one's."""
    newest = {row.model: row for row in rows}
    return [
        {
            **row.model_dump(mode="json", exclude={"metrics"}),
            "other_machine": row.machine != newest[row.model].machine,
            "other_data": row.data_sha256 != newest[row.model].data_sha256,
            "metrics": {key: value if math.isfinite(value) else None for key, value in row.metrics.items()},
        }
        for row in rows
    ]


def as_csv(rows: Sequence[Row]) -> str:
    flat = []
    for record in as_json(rows):
        params, metrics = record.pop("params"), record.pop("metrics")
        flat.append(record | {key: value for key, value in params.items() if key not in record} | metrics)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in flat for key in record)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: tables.inert(value) for key, value in record.items()} for record in flat)
    return text.getvalue()


def as_tables(rows: Sequence[Row]) -> Iterator[RenderableType]:
    """One table a model, since nearly every parameter differs between two models."""
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model]
        machines = _marks({row.machine: row.machine for row in own}, "m")
        data = _marks({row.data_sha256: f"{row.data}, {row.data_sha256[:8]}" for row in own}, "d")
        yield Text(model, style="bold")
        yield _table(own, machines, data)
        for marks, warning in (
            (machines, "Timings come from different machines, so compare them only within one:"),
            (data, "Scores come from different data, so compare them only within one set:"),
        ):
            if marks:
                yield Text("\n".join([warning, *(f"  {mark} {meaning}" for mark, meaning in marks.values())]))
        yield Text()


def _table(rows: Sequence[Row], machines: dict[str, tuple[str, str]], data: dict[str, tuple[str, str]]) -> Table:
    params = [key for key in rows[0].params if len({row.params[key] for row in rows}) > 1]
    scores = list(dict.fromkeys(row.metric for row in rows))
    numbers = {key: (key, ".2f") for key in scores} | _NUMBERS
    numbers = {key: form for key, form in numbers.items() if any(key in row.metrics for row in rows)}

    table = tables.plain_table()
    for title in ("run", "version", "experiment", "weights", *params):
        table.add_column(Text(title), overflow="fold")
    for title, _ in numbers.values():
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("verdict", overflow="fold")
    for row in rows:
        marks: dict[str, tuple[str, str] | None] = dict.fromkeys(("speedup", "p50_ms"), machines.get(row.machine))
        marks[row.metric] = data.get(row.data_sha256)
        cells = [row.run_id[:8], _version(row), row.experiment or "", row.float_weights]
        cells += [row.params[key] or "" for key in params]
        cells += [_number(row.metrics.get(key), form, marks.get(key)) for key, (_, form) in numbers.items()]
        table.add_row(*map(Text, cells), Text(row.verdict, style=COLOURS.get(row.verdict, "")))
    return table


def _version(row: Row) -> str:
    if row.champion or row.target_champion:
        return f"{row.version} {CHAMPION if row.champion else target_alias(row.target)}"
    return str(row.version or "")


def _marks(kinds: dict[str, str], letter: str) -> dict[str, tuple[str, str]]:
    """A footnote for each kind, where there is more than one."""
    notes = {kind: (f"[{letter}{number}]", meaning) for number, (kind, meaning) in enumerate(kinds.items(), 1)}
    return notes if len(notes) > 1 else {}


def _number(value: float | None, form: str, mark: tuple[str, str] | None) -> str:
    return "" if value is None else f"{value:{form}} {mark[0] if mark else ''}".strip()
