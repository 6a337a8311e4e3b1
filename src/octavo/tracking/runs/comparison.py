"""Runs read back, to set side by side."""

from collections.abc import Sequence
from datetime import UTC, datetime

from mlflow.entities import Run

from octavo.config.spec import Frozen
from octavo.core.errors import OctavoError, did_you_mean
from octavo.measure.status import stored_status
from octavo.tracking.runs import fields, records
from octavo.tracking.runs.identity import KEY_TAG
from octavo.tracking.runs.measurement import Measurement
from octavo.tracking.runs.origin import EXPERIMENT_TAG
from octavo.tracking.runs.records import VERSION_TAG
from octavo.tracking.store.client import Store, pages
from octavo.tracking.store.names import CHAMPION, target_alias

_SHORTEST_ID = 6


class Row(Frozen):
    """One run. `params` holds only those that differ among the runs compared, and `metric` names its score."""

    run_id: str
    name: str
    model: str
    version: int | None
    champion: bool
    target: str
    target_champion: bool
    float_weights: str
    experiment: str | None
    started: datetime
    verdict: str
    verified: bool
    reason: str | None
    data: str
    data_sha256: str
    machine: str
    metric: str
    params: dict[str, str | None]
    metrics: dict[str, float]


def rows(store: Store, selectors: Sequence[str] = (), limit: int | None = None) -> tuple[list[Row], int]:
    """The newest `limit` of the finished runs that any selector names, oldest first, and how many there are in all."""
    found = list(filter(records.is_finished, records.search(store, store.experiments(), f"tags.`{KEY_TAG}` LIKE '%'")))
    aliases = {model.name: model.aliases for model in pages(store.client.search_registered_models)}
    for selector in selectors:
        if not any(_selects(selector, run, aliases) for run in found):
            known = {name for run in found for name in _names(run, aliases)}
            raise OctavoError(
                f'expected a model, NAME/version, NAME@alias, DVC experiment or run id, and no run matches "{selector}"'
                f"{did_you_mean(selector, sorted(known))} `octavo compare` alone lists the runs."
            )
    if selectors:
        found = [run for run in found if any(_selects(selector, run, aliases) for selector in selectors)]
    shown = found[:limit][::-1]
    keys = sorted({key for run in shown for key in run.data.params} - {"model"})
    defaults = fields.default_params()
    params = [defaults | run.data.params for run in shown]
    differing = [key for key in keys if len({own.get(key) for own in params}) > 1]
    varied = ({key: own.get(key) for key in differing} for own in params)
    return [_row(run, own, aliases) for run, own in zip(shown, varied, strict=True)], len(found)


def _held(run: Run, aliases: dict[str, dict[str, str]]) -> list[str]:
    of_model = aliases.get(run.data.params["model"], {})
    return [alias for alias, version in of_model.items() if str(version) == run.data.tags.get(VERSION_TAG)]


def _names(run: Run, aliases: dict[str, dict[str, str]]) -> list[str]:
    tags, model = run.data.tags, run.data.params["model"]
    names = [model, run.info.run_name, f"{model}/{tags.get(VERSION_TAG)}", tags.get(EXPERIMENT_TAG)]
    return [*filter(None, names), *(f"{model}@{alias}" for alias in _held(run, aliases))]


def _selects(selector: str, run: Run, aliases: dict[str, dict[str, str]]) -> bool:
    by_id = len(selector) >= _SHORTEST_ID and run.info.run_id.startswith(selector)
    return by_id or selector.removeprefix("models:/") in _names(run, aliases)


def _row(run: Run, params: dict[str, str | None], aliases: dict[str, dict[str, str]]) -> Row:
    tags = run.data.tags
    measurement = Measurement.read(run)
    return Row(
        run_id=run.info.run_id,
        name=run.info.run_name,
        model=run.data.params["model"],
        version=int(tags[VERSION_TAG]) if tags.get(VERSION_TAG) else None,
        champion=CHAMPION in _held(run, aliases),
        target=measurement.target,
        target_champion=target_alias(measurement.target) in _held(run, aliases),
        float_weights=fields.short(measurement.source_sha256 or measurement.float_sha256),
        experiment=tags.get(EXPERIMENT_TAG),
        started=datetime.fromtimestamp(run.info.start_time / 1000, UTC),
        verdict=stored_status(tags.get("verdict", ""), measurement.verified),
        verified=measurement.verified,
        reason=tags.get("reason"),
        data=tags.get("data", ""),
        data_sha256=measurement.data,
        machine=tags.get("machine", ""),
        metric=measurement.metric,
        params=params,
        metrics=dict(sorted(run.data.metrics.items())),
    )
