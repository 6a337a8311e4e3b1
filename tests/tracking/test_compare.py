import csv
import io
import json
import sqlite3
import uuid
from contextlib import closing

import pytest
from typer.testing import CliRunner

from octavo.cli.app import app
from octavo.commands.store import compare
from octavo.core.errors import OctavoError
from octavo.tracking.registry.pull import pull
from tests.tracking.builders import digest, put


def command(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


@pytest.fixture
def runs(root, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "baseline")
    first = put(root, 0, quant={"per_channel": False})
    monkeypatch.setenv("DVC_EXP_NAME", "=[red]finer")
    return first, put(root, 1, top1=81, speedup=1.5), put(root, 2, "other", status="fail", source="other.onnx")


def test_only_the_parameters_that_differ_are_shown(runs):
    first, second = json.loads(command("compare", "net", "--json"))
    assert (first["params"], second["params"]) == ({"quant.per_channel": "false"}, {"quant.per_channel": "true"})
    assert [(run["version"], run["champion"], run["metrics"]["top1"]) for run in (first, second)] == [
        (1, False, 80),
        (2, True, 81),
    ]

    lines = [line.split() for line in command("compare").splitlines()]
    assert " ".join(lines[1]) == "run version experiment weights quant.per_channel top1 lost speed-up ms MB verdict"
    assert lines[4][1:9] == ["2", "champion", "=[red]finer", digest("float")[:8], "true", "81.00", "-0.50", "1.50"]
    assert ["other"] in lines


def test_csv_has_a_row_a_run_and_no_formula(runs):
    rows = list(csv.DictReader(io.StringIO(command("compare", "--csv"))))
    assert [row["source"] for row in rows] == ["net.onnx", "net.onnx", "other.onnx"]
    assert (rows[1]["experiment"], rows[1]["drop"], "quant.samples" in rows[1]) == ("'=[red]finer", "-0.5", False)


def test_runs_are_chosen_by_model_version_alias_experiment_or_id(runs):
    ids = [published.run_id for published in runs]
    for selectors, wanted in {
        ("net/1", "other"): [0, 2],
        ("net@champion",): [1],
        ("baseline",): [0],
        (ids[2][:8],): [2],
    }.items():
        assert [row.run_id for row in compare(selectors)] == [ids[number] for number in wanted]
    assert [row.run_id for row in compare(limit=1)] == ids[2:]
    with pytest.raises(OctavoError, match='did you mean "baseline"'):
        compare(["basline"])


def test_timings_from_another_machine_and_scores_on_other_data_are_marked(root):
    put(root, 0)
    assert "[m1]" not in command("compare")
    put(root, 1, cpu="Laptop", data="others")
    table = command("compare")
    for part in ("5 [m1]", "5 [m2]", "different machines", "[m2] Laptop", "80.00 [d2]", "[d2] others"):
        assert part in table
    assert [(run["other_machine"], run["other_data"]) for run in json.loads(command("compare", "--json"))] == [
        (True, True),
        (False, False),
        (False, False),  # version 1, measured again
    ]


def test_the_history_and_a_rollback_from_the_command_line(runs):
    assert "Version 1 is now the champion in place of version 2" in command(
        "promote", "net", "--rollback", "--why", "slow"
    )
    history = command("promote", "net", "--history").splitlines()
    assert (len(history), "scores better" in history[1], history[2].endswith(": slow")) == (3, True, True)


def multiply(file, run_id, count):
    """Copies a run and its version in SQL, each under another hash, since publishing them all would take minutes."""
    with closing(sqlite3.connect(file)) as database, database:
        database.row_factory = sqlite3.Row

        def copy(table, where, changes):
            rows = [dict(row) for row in database.execute(f"SELECT * FROM {table} WHERE {where}")]
            made = [row | changes(row, number) for number in range(count) for row in rows]
            marks = ", ".join(f":{column}" for column in rows[0])
            database.executemany(f"INSERT INTO {table} VALUES ({marks})", made)

        ids = [uuid.uuid4().hex for _ in range(count)]

        def own(row, number):
            values = {"sha256": ids[number], "octavo.key": ids[number], "version": number + 2, "quant.samples": number}
            return {"value": values[row["key"]]} if row["key"] in values else {}

        run = f"run_uuid = '{run_id}'"
        copy("runs", run, lambda row, n: {"run_uuid": ids[n], "start_time": row["start_time"] + n // 500 + 1})
        for table in ("params", "tags", "metrics", "latest_metrics"):
            copy(table, run, lambda row, n: {"run_uuid": ids[n]} | own(row, n))
        copy(
            "inputs",
            f"destination_id = '{run_id}'",
            lambda row, n: {"destination_id": ids[n], "input_uuid": uuid.uuid4().hex},
        )
        copy("model_versions", "version = 1", lambda row, n: {"version": n + 2, "run_id": ids[n]})
        copy("model_version_tags", "version = 1", lambda row, n: {"version": n + 2} | own(row, n))


def test_two_thousand_runs_are_all_compared_and_the_oldest_is_still_found(root):
    first = put(root)
    multiply(root / "mlflow.db", first.run_id, 2100)
    rows = compare()
    assert sorted(row.version for row in rows) == list(range(1, 2102))
    assert (rows[0].run_id, rows[0].champion, list(rows[0].params)) == (first.run_id, True, ["quant.samples"])

    again = put(root)
    assert (again.run_id, again.version, again.new_run, again.new_version) == (first.run_id, 1, False, False)
    assert (put(root, 1, top1=79).champion, put(root, 2, top1=81).champion) == (1, 2103)
    assert pull("net", "out.onnx").version == 2103
