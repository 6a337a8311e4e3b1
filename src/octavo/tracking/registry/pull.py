"""A registered model as one file, and the float weights that it comes from."""

import logging
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.quantizer.model_file import ModelFile, check_suffix
from octavo.tracking.registry import lookup
from octavo.tracking.runs import fields, records
from octavo.tracking.store.client import Store, open_store
from octavo.tracking.store.location import locate
from octavo.tracking.store.names import WEIGHTS_TAG, Reference

log = logging.getLogger(__name__)

_NEWEST = 50  # versions that are looked at for a retraining


@dataclass(frozen=True)
class Pulled:
    """Where the file was written, which version it is, and the target that it was made for.

    `float_weights` is the start of the SHA-256 of the model that it was quantized from. `retrained` is the newest
    version, if any, that is newer than this one and comes from other float weights.
    """

    path: Path
    name: str
    version: int
    sha256: str
    target: str | None = None
    float_weights: str | None = None
    retrained: int | None = None


def pull(reference: str, out: str | Path, tracking_uri: str | None = None, *, own_suffix: bool = False) -> Pulled:
    """Writes NAME (its champion), NAME@alias or NAME/version to `out`, after checking the file's hash.

    With `own_suffix`, the file's suffix takes the place of that of `out`.
    """
    wanted, out = Reference.parse(reference), Path(out)
    if out.is_dir():
        raise OctavoError(f"expected a file to write, and {out} is a folder. Try {out / f'{wanted.name}.onnx'}.")

    with open_store(locate(tracking_uri)) as store:
        version = lookup.version(store, wanted)
        with lookup.fetched(store, version) as file:
            out = out.with_suffix(file.suffix) if own_suffix else out
            check_suffix(out, file.suffix)
            with files.atomic(out) as draft:
                shutil.copyfile(file, draft)
            sha256, own = file.sha256, _float_weights(version, file)
        target = version.tags.get("target") or records.target_of_version(store, version)
        newer = _retrained(store, version, own)
    lookup.warn_of_verdict(version)
    if newer:
        log.warning(
            "%s/%s is newer, and comes from other float weights. `octavo compare %s` sets the two side by side.",
            *(newer.name, newer.version, shlex.quote(newer.name)),
        )
    return Pulled(out, version.name, int(version.version), sha256, target, own, int(newer.version) if newer else None)


def _float_weights(version: ModelVersion, file: ModelFile) -> str | None:
    """The start of the float model's hash. A version of an earlier release has it only in its file's metadata."""
    if WEIGHTS_TAG in version.tags:
        return str(version.tags[WEIGHTS_TAG])
    stamped = file.metadata
    return fields.short(stamped.hashes["source"]) if stamped and "source" in stamped.hashes else None


def _retrained(store: Store, version: ModelVersion, weights: str | None) -> ModelVersion | None:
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
