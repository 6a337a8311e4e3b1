"""Which float weights a version comes from."""

from mlflow.entities.model_registry import ModelVersion

from octavo.quantizer.model_file import ModelFile
from octavo.tracking.runs import fields, records
from octavo.tracking.store.client import Store
from octavo.tracking.store.names import WEIGHTS_TAG

_NEWEST = 50  # versions that are looked at for a retraining


def of_file(version: ModelVersion, file: ModelFile) -> str | None:
    """The start of the float model's hash. A version of an earlier release has it only in its file's metadata."""
    if WEIGHTS_TAG in version.tags:
        return str(version.tags[WEIGHTS_TAG])
    stamped = file.metadata
    return fields.short(stamped.hashes["source"]) if stamped and "source" in stamped.hashes else None


def retrained(store: Store, version: ModelVersion, weights: str | None) -> ModelVersion | None:
    """The newest version after this one that comes from other float weights than its own `weights`."""
    newest = store.client.search_model_versions(f"name = '{version.name}'", _NEWEST, ["version_number DESC"])
    newer = [each for each in newest if int(each.version) > int(version.version)]
    own = _hashes(store, version) | {weights} if newer else set()
    for other in newer:
        if other.tags.get(WEIGHTS_TAG, "") not in own and (theirs := _hashes(store, other)) and not theirs & own:
            return other
    return None


def _hashes(store: Store, version: ModelVersion) -> set[str]:
    return {fields.short(sha256) for each in records.measurements(store, version) for sha256 in each.float_hashes}
