"""A registered model as one ONNX file."""

import logging
from dataclasses import dataclass
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.tracking.store.names import Reference

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pulled:
    """Where the file was written, and which version it is."""

    path: Path
    name: str
    version: int
    sha256: str


def pull(reference: str, out: str | Path, tracking_uri: str | None = None) -> Pulled:
    """Writes NAME (its champion), NAME@alias or NAME/version to `out`, after checking the file's hash."""
    wanted, out = Reference.parse(reference), Path(out)
    if out.is_dir():
        raise OctavoError(f"expected a file to write, and {out} is a folder. Try {out / f'{wanted.name}.onnx'}.")

    from octavo.tracking.registry import lookup
    from octavo.tracking.store.client import open_store
    from octavo.tracking.store.location import locate

    with open_store(locate(tracking_uri)) as store:
        version = lookup.version(store, wanted)
        sha256 = lookup.download(store, version, out)
    if doubt := lookup.doubt(version):
        log.warning("%s", doubt)
    return Pulled(out, version.name, int(version.version), sha256)
