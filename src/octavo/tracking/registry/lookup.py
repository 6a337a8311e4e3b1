"""Finding a registered version, and fetching its file."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from octavo.core.errors import OctavoError, did_you_mean
from octavo.measure.status import stored_status
from octavo.quantizer.model_file import ModelFile
from octavo.tracking.store.client import Store, if_present, pages
from octavo.tracking.store.names import CHAMPION, FORMAT_TAG, MODEL_STEM, SHA256_TAG, Reference, check_format

log = logging.getLogger(__name__)

_LISTED = 10


def model(store: Store, name: str) -> RegisteredModel:
    if found := if_present(store.client.get_registered_model, name):
        return found
    names = [other.name for other in pages(store.client.search_registered_models)]
    known = f"It has {', '.join(names[:_LISTED])}." if names else "It is empty: run `dvc repro` first."
    raise OctavoError(f'no model "{name}" in the store at {store.location}{did_you_mean(name, names)} {known}')


def version(store: Store, reference: Reference) -> ModelVersion:
    """The version that the reference means: the champion, for a bare name."""
    name, alias = reference.name, reference.alias or CHAMPION
    aliases = model(store, name).aliases
    if reference.version is not None:
        found = if_present(store.client.get_model_version, name, str(reference.version))
        lack = f"has no version {reference.version}."
    else:
        found = holder(store, name, alias)
        lack = f'has no alias "{alias}"{did_you_mean(alias, aliases)}'
        if alias == CHAMPION:
            lack = "has no champion: no version passed the gate on real images, or the one that did was deleted."
    if found is None:
        raise OctavoError(f"{name} {lack} {_listing(store, name)}")
    check_format(found.tags, f"{name} version {found.version}")
    return found


def holder(store: Store, name: str, alias: str = CHAMPION) -> ModelVersion | None:
    return if_present(store.client.get_model_version_by_alias, name, alias)


def champions(store: Store) -> list[ModelVersion]:
    """The champions of Octavo's models, in a registry that may hold others."""
    models = [found for found in pages(store.client.search_registered_models) if CHAMPION in found.aliases]
    held = [store.client.get_model_version_by_alias(found.name, CHAMPION) for found in models]
    return [version for version in held if FORMAT_TAG in version.tags]


def files_of(store: Store, version: ModelVersion) -> ArtifactRepository:
    return store.files(store.client.get_model_version_download_uri(version.name, str(version.version)))


def file_name(store: Store, version: ModelVersion) -> str | None:
    """None where the version's file is gone."""
    names = (entry.path for entry in files_of(store, version).list_artifacts())
    return next((name for name in names if name == MODEL_STEM + ModelFile(Path(name)).suffix), None)


@contextmanager
def fetched(store: Store, version: ModelVersion) -> Iterator[ModelFile]:
    """A temporary copy of the version's file, if it has the hash that was registered.

    Nothing else of the MLflow model is read, so a store can't make this import or unpickle anything.
    """
    label, expected = f"{version.name} version {version.version}", version.tags.get(SHA256_TAG)
    if expected is None:
        raise OctavoError(
            f"{label} was not registered by Octavo, so there is no hash to check its file against. "
            f"Fetch it with `mlflow artifacts download -u 'models:/{version.name}/{version.version}'`."
        )
    if not (name := file_name(store, version)):
        raise OctavoError(f"the file of {label} is gone from the store. Publish it again (`dvc repro`) to restore it.")
    with tempfile.TemporaryDirectory() as folder:
        file = ModelFile(Path(files_of(store, version).download_artifacts(name, folder)))
        if (received := file.sha256) != expected:
            raise OctavoError(
                f"the file of {label} has changed since it was registered: expected sha256 {expected}, received "
                f"{received}. Try again; if it stays so, delete the version in `octavo ui` and publish it again."
            )
        yield file


def warn_of_verdict(version: ModelVersion) -> None:
    """Warns whoever is about to use a version that failed the gate, or was never scored on real images."""
    if version.tags.get("verdict") == "fail" or version.tags.get("accuracy") != "verified":
        log.warning("Mind the verdict on %s/%s: %s", version.name, version.version, _summary(version.tags))


def _listing(store: Store, name: str) -> str:
    query = f"name = '{name}'"
    newest = store.client.search_model_versions(query, _LISTED + 1, ["version_number DESC"])
    if not newest:
        return "It has no versions: run `dvc repro`."
    lines = [f"  {name}/{version.version}  {_summary(version.tags)}" for version in newest[:_LISTED]]
    more = ["  … and earlier ones, which `octavo compare` lists"] if len(newest) > _LISTED else []
    advice = f"Name one of them, or make it champion with `octavo promote {name}/VERSION --why REASON`."
    return "\n".join(["Its versions are:", *lines, *more, advice])


def _summary(tags: dict[str, str]) -> str:
    verdict = stored_status(tags.get("verdict", "no verdict"), tags.get("accuracy", "verified") == "verified")
    return " ".join(filter(None, (tags.get("recipe"), f"({verdict})", tags.get("reason"), tags.get("note"))))
