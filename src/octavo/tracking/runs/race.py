"""The entries of a race as runs, so that MLflow sets them side by side."""

import uuid
from collections.abc import Mapping

from octavo.measure.race import Race, Row
from octavo.tasks import metric_named
from octavo.tracking.runs import fields, records
from octavo.tracking.store.client import Store


def log(store: Store, race: Race, name: str, published: tuple[Row, str] | None, origin: Mapping[str, str]) -> None:
    """`published` is the row that was registered and the id of its run, which then only gets the race's tags."""
    race_id, metric = uuid.uuid4().hex[:8], metric_named(race.metric, race.task)
    for place, row in enumerate(race.rows, 1):
        tags = {"race": race_id, "race.place": str(place), "race.winner": str(row == race.winner).lower()}
        tags["runtime"] = row.runtime
        if published and row == published[0]:
            for key, value in tags.items():
                store.client.set_tag(published[1], key, value, synchronous=True)
            continue
        target = row.target or "float"
        tags |= {"verdict": row.verdict, "target": target, "data": fields.clip(race.evaluation_data.name)}
        tags |= {"machine": str(race.machine), "mlflow.note.content": fields.plain(race.summary)}
        if row.reasons:
            tags["reason"] = fields.clip(" ".join(row.reasons))
        metrics = fields.times(row.timing, "") | {"size_mb": row.bytes / 1e6}
        metrics |= {race.metric: row.score.value} if row.score else {}
        params = {"model": name} | ({"quant.target": row.target} if row.target else {})
        score = [metric.show(row.score.value)] if row.score else []
        title = " ".join([row.verdict.upper(), *score, f"{row.ms:.3g}ms", name, target, "on", row.runtime])
        run = records.start(store, title, {**origin, **tags})
        records.write(store, run, {"evaluation": race.evaluation_data}, metrics, params, tags)
        store.files(run.info.artifact_uri).log_artifact(str(race.plot))
        store.client.set_terminated(run.info.run_id, "FAILED" if row.verdict == "fail" else "FINISHED")
