"""A registered model as one file."""

import logging
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.tracking.store.names import Reference

log = logging.getLogger(__name__)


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

    from octavo.quantizer.model_file import check_suffix
    from octavo.tracking.registry import lookup, weights
    from octavo.tracking.runs.records import target_of_version
    from octavo.tracking.store.client import open_store
    from octavo.tracking.store.location import locate

    with open_store(locate(tracking_uri)) as store:
        version = lookup.version(store, wanted)
        with lookup.fetched(store, version) as file:
            out = out.with_suffix(file.suffix) if own_suffix else out
            check_suffix(out, file.suffix)
            with files.atomic(out) as draft:
                shutil.copyfile(file, draft)
            sha256, own = file.sha256, weights.of_file(version, file)
        target = version.tags.get("target") or target_of_version(store, version)
        newer = weights.retrained(store, version, own)
    if doubt := lookup.doubt(version):
        log.warning("%s", doubt)
    if newer:
        log.warning(
            "%s/%s is newer, and comes from other float weights. `octavo compare %s` sets the two side by side.",
            *(newer.name, newer.version, shlex.quote(newer.name)),
        )
    return Pulled(out, version.name, int(version.version), sha256, target, own, int(newer.version) if newer else None)
