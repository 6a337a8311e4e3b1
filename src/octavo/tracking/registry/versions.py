"""Registering a file once, under the hash of its bytes."""

import json
import re
import tempfile
from pathlib import Path

from mlflow.entities import LoggedModel, LoggedModelOutput, Run
from mlflow.entities.model_registry import ModelVersion

from octavo.measure.result import Result
from octavo.quantizer.model_file import ModelFile
from octavo.tasks import metrics
from octavo.tracking.registry import notes
from octavo.tracking.registry.card import card, model_description
from octavo.tracking.runs import fields
from octavo.tracking.serving import packaging
from octavo.tracking.store.client import Store, if_present, pages
from octavo.tracking.store.names import FORMAT, FORMAT_TAG, MODEL_STEM, SHA256_TAG, check_format

_MODEL_ID = re.compile(r"/(m-[0-9a-f]{32})\b")


def keep_one(store: Store, name: str, sha256: str) -> ModelVersion | None:
    """The lowest version with this hash. The registry accepts duplicates, so any later one is deleted."""
    query = f"name = '{name}' AND tags.{SHA256_TAG} = '{sha256}'"
    found = sorted(pages(store.client.search_model_versions, filter_string=query), key=lambda v: int(v.version))
    for version in found:
        check_format(version.tags, f"{name} version {version.version}")
    for duplicate in found[1:]:
        # A search leaves aliases out. Where a person gave the duplicate one, it stays.
        current = if_present(store.client.get_model_version, name, str(duplicate.version))
        if current and not current.aliases:
            store.client.delete_model_version(name, str(duplicate.version))
    return found[0] if found else None


def logged_model(store: Store, version: ModelVersion) -> LoggedModel | None:
    """The logged model that holds the version's files, unless someone deleted it."""
    match = _MODEL_ID.search(version.source or "")
    return if_present(store.client.get_logged_model, match[1]) if match else None


def upload(store: Store, run: Run, result: Result, name: str, file: ModelFile) -> LoggedModel:
    """Stores the file as the run's output, in the logged model of an earlier attempt where there is one."""
    client, run_id = store.client, run.info.run_id
    query = f"source_run_id = '{run_id}'"
    model = next(iter(client.search_logged_models([store.experiment], query, max_results=1)), None)
    if model is None:
        params = {key: value for key, value in fields.params(result, name).items() if key.startswith("quant.")}
        tags = {SHA256_TAG: result.quantized.sha256}
        model = client.create_logged_model(store.experiment, name.replace(".", "_"), run_id, tags, params)
    _put(store, file, model.artifact_location, run_id, model.model_id)
    client.finalize_logged_model(model.model_id, "READY")
    if model.model_id not in {output.model_id for output in (run.outputs.model_outputs if run.outputs else [])}:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    return model


def register(store: Store, run: Run, result: Result, name: str, model: LoggedModel) -> ModelVersion:
    """Makes the version. Call it after `upload`, so that no version is ever without its file."""
    if if_present(store.client.get_registered_model, name) is None:
        store.client.create_registered_model(name, description=model_description(result))
    tags = fields.headline(result) | {SHA256_TAG: result.quantized.sha256, FORMAT_TAG: str(FORMAT)}
    return store.client.create_model_version(
        name, model.artifact_location, run.info.run_id, tags, model_id=model.model_id
    )


def drop_spare_models(store: Store, run_ids: set[str], version: ModelVersion) -> None:
    """Deletes what these runs uploaded in vain, because another publisher registered the same file first."""
    for run_id in run_ids:
        for model in store.client.search_logged_models([store.experiment], f"source_run_id = '{run_id}'"):
            if model.model_id not in (version.source or ""):
                store.client.delete_logged_model(model.model_id)


def restore(store: Store, version: ModelVersion, file: ModelFile) -> bool:
    """Puts the file back where it has gone from the store or has the wrong size. Returns whether it had to."""
    place = store.client.get_model_version_download_uri(version.name, str(version.version))
    sizes = {entry.path: entry.file_size for entry in store.files(place).list_artifacts()}
    if "MLmodel" in sizes and sizes.get(MODEL_STEM + file.suffix) == file.size:
        return False
    model = logged_model(store, version)
    _put(store, file, place, version.run_id, model.model_id if model else None)
    return True


def describe(store: Store, version: ModelVersion, result: Result, file: ModelFile) -> None:
    """Makes the version's tags and card those of this result."""
    client, name, number = store.client, version.name, str(version.version)
    tags = fields.headline(result)
    for key in version.tags.keys() & {*fields.OPTIONAL_TAGS, *metrics()} - tags.keys():
        client.delete_model_version_tag(name, number, key)
    for key, value in tags.items():
        if version.tags.get(key) != value:
            client.set_model_version_tag(name, number, key, value)
    if model := logged_model(store, version):  # a server sets this link from run to version, and a database doesn't
        client.set_logged_model_tags(
            model.model_id, {"mlflow.modelVersions": json.dumps([{"name": name, "version": int(number)}])}
        )
    text = card(result, name, number, packaging.signature(file), store.location.address)
    note = notes.parts(client.get_model_version(name, number).description)[0]
    client.update_model_version(name, number, "\n\n".join(filter(None, [note, text])))


def _put(store: Store, file: ModelFile, place: str, run_id: str | None, model_id: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        packaging.package(file, folder, run_id, model_id)
        for part in sorted(path for path in folder.rglob("*") if path.is_file()):
            # One by one, since MLflow replaces a single local file atomically but copies a folder in place.
            store.files(place).log_artifact(str(part), part.parent.name if part.parent != folder else None)
