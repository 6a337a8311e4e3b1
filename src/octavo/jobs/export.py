"""The checked float model: what `octavo export` writes, and what quantizing starts from."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from octavo.config.spec import Quant
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.graph import load, metadata, probe, select
from octavo.graph.metadata import Metadata
from octavo.models.resolve import Resolved, announce, graph_code
from octavo.sources import cache

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    """The file that was written, its SHA-256 and size, and what it says of itself."""

    path: Path
    sha256: str
    bytes: int
    metadata: Metadata


def export(resolved: Resolved, out: Path) -> Exported:
    source = prepared(resolved)
    announce(resolved)
    with files.atomic(out) as draft:
        shutil.copyfile(source, draft)
    return Exported(out, files.sha256(out), out.stat().st_size, _metadata(resolved))


def prepared(resolved: Resolved) -> Path:
    """The same file, in the cache."""
    if resolved.quantized:
        raise OctavoError(
            f"{resolved.name} is already quantized, and quantizing it again would only lose more. Give the float model "
            'that it was made from; "octavo evaluate" and "octavo bench" take this one as it is.'
        )
    if resolved.fault:
        raise OctavoError(f"{resolved.name}: {resolved.fault}")
    stamped = _metadata(resolved)

    def fill(draft: Path) -> None:
        from octavo.graph.prepare import prepare

        model = load.load(resolved.path)
        size = stamped.preprocess.size
        feed = resolved.example or probe.working_feed(model, size, batch=2) or probe.working_feed(model, size)
        proto = prepare(model, feed)
        if feed is None:
            log.warning('%s ran on no made-up input, so its outputs went unchecked. Give "shapes:".', resolved.name)
        metadata.stamp(proto, stamped)
        (draft / "model.onnx").write_bytes(proto.SerializeToString())

    checked_on = {name: x.shape for name, x in (resolved.example or {}).items()}
    key = (files.sha256(resolved.path), stamped.model_dump(), checked_on, graph_code())
    return cache.ensure(cache.entry("prepared", *key), fill) / "model.onnx"


def _metadata(resolved: Resolved) -> Metadata:
    spec = resolved.spec
    if isinstance(spec.classes, str):  # of a model that takes no image, where names mean nothing
        spec = spec.model_copy(update={"classes": None})
    return Metadata.of(spec, hashes={"source": resolved.sha256 or files.sha256(resolved.path)})


def check_exclusions(model: Path, quant: Quant) -> None:
    """Refuses a `quant.exclude` that matches nothing in the prepared float file, so that no calibration is wasted."""
    if quant.exclude:
        select.excluded(load.load(model), quant.exclude)
