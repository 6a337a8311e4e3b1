"""Finding runs, and writing one so that an interrupted or a simultaneous attempt does no harm."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag, ViewType
from mlflow.entities.model_registry import ModelVersion

from octavo.measure.result import Images, Result
from octavo.sources.urls import scrub
from octavo.tasks import metric_named
from octavo.tracking.runs import fields, identity
from octavo.tracking.runs.identity import KEY_TAG
from octavo.tracking.runs.measurement import MEASUREMENT_TAG, Measurement
from octavo.tracking.runs.origin import EXPERIMENT_TAG
from octavo.tracking.store.client import Store
from octavo.tracking.store.names import FORMAT_TAG, RUN_FORMAT, SHA256_TAG, check_format

VERSION_TAG = "version"
_WHOLE_TAG = "octavo.whole"
_RESULT = "result.json"
_ABANDONED_S = 600


def search(store: Store, experiments: list[str], query: str, stage: int = ViewType.ACTIVE_ONLY) -> list[Run]:
    """Octavo's own runs that match the query, newest first. One of a newer format is refused."""
    found = [run for run in store.runs(experiments, query, stage) if MEASUREMENT_TAG in run.data.tags]
    for run in found:
        check_format(run.data.tags, f'the run "{run.info.run_name}"', RUN_FORMAT)
    return found


def of_setup(store: Store, result: Result, name: str) -> list[Run]:
    """The runs of this file, images, gate and machine, whatever they scored."""
    return with_key(store, identity.key(result, name))


def with_key(store: Store, key: str) -> list[Run]:
    return search(store, [store.experiment], f"tags.`{KEY_TAG}` = '{key}'")


def find(store: Store, result: Result, name: str) -> list[Run]:
    """The run of this result and its duplicates: finished ones first, then the oldest."""
    found = [run for run in of_setup(store, result, name) if identity.has_scores(run, result)]
    if result.verdict.eligible:  # A quiet machine can pass what a busy one failed, and `pull` must then find the file.
        found = [run for run in found if Measurement.read(run).eligible or not is_finished(run)]
    found.sort(key=lambda run: (not is_finished(run), run.info.start_time, run.info.run_id))
    return [run for run in found if identity.are_duplicates(run, found[0])]


def published(store: Store, name: str) -> list[Run]:
    """Every run of the model whose publish came to its end, deleted or not, newest first."""
    query = f"params.model = '{name}' AND tags.{VERSION_TAG} LIKE '%'"
    found = search(store, store.experiments(ViewType.ALL), query, ViewType.ALL)
    return [run for run in found if Measurement.read(run).gated]


def of_version(store: Store, version: ModelVersion) -> list[Run]:
    """Every run of the version's file, newest first. Deleting a run doesn't make its figures untrue."""
    check_format(version.tags, f"{version.name} version {version.version}")
    digest = version.tags.get(SHA256_TAG, "")
    if not digest.isalnum():
        return []
    return search(store, store.experiments(ViewType.ALL), f"tags.{SHA256_TAG} = '{digest}'", ViewType.ALL)


def measurements(store: Store, version: ModelVersion) -> list[Measurement]:
    return [Measurement.read(run) for run in of_version(store, version)]


def target_of_version(store: Store, version: ModelVersion) -> str | None:
    """None where no run of its file is left."""
    return next((measurement.target for measurement in measurements(store, version)), None)


def is_finished(run: Run) -> bool:
    """Whether everything was logged. A whole run of a file that fails the gate is FAILED, for MLflow to show so."""
    return bool(run.info.status == "FINISHED" or _WHOLE_TAG in run.data.tags)


def start(store: Store, title: str, tags: dict[str, str]) -> Run:
    """A run counts as FAILED until it is whole, so a killed process or a lost server leaves none RUNNING."""
    run = store.client.create_run(store.experiment, tags=tags, run_name=title)
    store.client.set_terminated(run.info.run_id, "FAILED")
    return run


def write(
    store: Store,
    run: Run,
    sets: Mapping[str, Images | None],
    metrics: Mapping[str, float],
    params: Mapping[str, str],
    tags: Mapping[str, str],
    model_id: str | None = None,
) -> None:
    """`sets` holds the images by their use, starting with those that were scored.

    An interrupted attempt may have logged other timings, and so another verdict. These take their place.
    """
    client, run_id = store.client, run.info.run_id
    inputs = [_dataset_input(images, use) for use, images in sets.items() if images]
    client.log_inputs(run_id, inputs)
    scored_on = inputs[0].dataset
    client.log_batch(
        run_id,
        [
            Metric(key, value, _timestamp(store, run, key, value), 0, model_id, scored_on.name, scored_on.digest)
            for key, value in metrics.items()
        ],
        [Param(key, value) for key, value in params.items() if key not in run.data.params],
        [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value],
        synchronous=True,
    )
    for key in run.data.tags.keys() & fields.OPTIONAL_TAGS - tags.keys():
        client.delete_tag(run_id, key)


def fill(store: Store, run: Run, result: Result, name: str, artifacts: Sequence[Path], model_id: str | None) -> None:
    """Logs all of a result, and marks the run as whole. Each write may be repeated."""
    client, run_id = store.client, run.info.run_id
    sets = {"evaluation": result.evaluation_data, "calibration": result.calibration_data}
    write(store, run, sets, fields.metrics(result), fields.params(result, name), tags_of(result, name), model_id)
    files = store.files(run.info.artifact_uri)
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder, _RESULT)
        whole.write_text(scrub(result.model_dump_json(indent=1)), encoding="utf-8")
        files.log_artifact(str(whole))
    for path in artifacts:
        if path.is_dir():
            files.log_artifacts(str(path), path.name)
        else:
            files.log_artifact(str(path))
    if result.verdict.status == "fail":
        client.set_terminated(run_id, "FAILED")
        client.set_tag(run_id, _WHOLE_TAG, "true", synchronous=True)
    else:
        client.set_terminated(run_id, "FINISHED")


def logged_result(store: Store, run: Run, result: Result, name: str) -> Result:
    """The result as a whole run logged it, with that attempt's timings. It is `result` where that can't be read."""
    files = store.files(run.info.artifact_uri)
    if _RESULT not in {entry.path for entry in files.list_artifacts()}:
        return result
    with tempfile.TemporaryDirectory() as folder:
        logged = Result.load(Path(files.download_artifacts(_RESULT, folder)))
    return logged if identity.key(logged, name) == identity.key(result, name) else result


def keep_one(store: Store, result: Result, name: str, linked: str | None) -> Run | None:
    """Deletes the duplicates that other publishers or a retried request made.

    All rank the runs alike, with the one that the version is `linked` to first, so they never delete each other's pick.
    """
    found = sorted(find(store, result, name), key=lambda run: run.info.run_id != linked)
    if not found or not is_finished(found[0]):
        return None
    for run in found[1:]:
        if run.info.status == "RUNNING":
            store.client.set_terminated(run.info.run_id, "KILLED")
        store.client.delete_run(run.info.run_id)
    return found[0]


def conclude(store: Store, run: Run, result: Result, version: str) -> None:
    """The last write of a publish: names the version, which tells the next publish that nothing is left to do."""
    title = fields.run_name(result, run.data.params["model"], version, run.data.tags.get(EXPERIMENT_TAG))
    store.client.update_run(run.info.run_id, name=title)
    store.client.set_tag(run.info.run_id, VERSION_TAG, version, synchronous=True)


def end_abandoned(store: Store) -> None:
    """Ends runs whose publisher died between their first two writes. Only a SQLite store has no other writer now."""
    before = time.time() - (0 if store.location.file else _ABANDONED_S)
    running = f"attributes.status = 'RUNNING' AND attributes.start_time <= {int(before * 1000)}"
    for run in list(store.runs([store.experiment], f"{running} AND tags.`{KEY_TAG}` LIKE '%'")):
        store.client.set_terminated(run.info.run_id, "FAILED")


def _dataset_input(images: Images, use: str) -> DatasetInput:
    name = fields.clip(images.name)[-500:]
    profile = {"num_rows": images.samples, "labelled": images.labelled, "stand_in": images.stand_in}
    dataset = Dataset(name, images.sha256[:16], "local", json.dumps({"uri": name}), profile=json.dumps(profile))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", use)])


def tags_of(result: Result, name: str) -> dict[str, str]:
    metric = metric_named(result.metric)
    return {
        **fields.verdict(result),
        **identity.tags(result, name),
        "machine": str(result.benchmark.machine),
        "mlflow.note.content": fields.in_words(result),
        "score": f"{metric.words} {metric.show(result.score.value)}",
        SHA256_TAG: result.quantized.sha256,
        FORMAT_TAG: str(RUN_FORMAT),
        MEASUREMENT_TAG: Measurement.of(result).model_dump_json(),
    }


def _timestamp(store: Store, run: Run, key: str, value: float) -> int:
    """MLflow shows a metric's latest row. It takes the same row twice, but refuses another value at the same time."""
    if key not in run.data.metrics:
        return int(run.info.start_time)
    last = max(store.client.get_metric_history(run.info.run_id, key), key=lambda row: row.timestamp)
    return int(last.timestamp) + (last.value != value)
