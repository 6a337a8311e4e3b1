"""From a spec's `source` to an ONNX file on this machine, with what its publisher says of it."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from octavo.config.spec import Spec
from octavo.core import files
from octavo.core.cache import cache_dir
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.graph import external, load
from octavo.models.example import module_example
from octavo.pytorch import worker
from octavo.pytorch.optional import needing_pytorch
from octavo.pytorch.shape import image_shape
from octavo.sources import archives, cache, hub_config, pytorch_files
from octavo.sources.catalog import CATALOG
from octavo.sources.fetch import fetch
from octavo.sources.hub import Repository
from octavo.sources.kinds import kind
from octavo.sources.urls import redact

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """`defaults` holds the settings that the publisher states, which the user's own spec overrides."""

    path: Path
    defaults: Spec | None = None


def obtain(spec: Spec, base: Path, arrays: Dataset | None = None) -> Origin:
    """Downloads, exports or pulls the model, as its source requires. A relative path starts at `base`.

    A factory's module is exported for the first of its `arrays`, where its data is such.
    """
    match kind(spec.source, base):
        case "factory":
            with needing_pytorch(spec.source), _temporary_folder() as folder:
                from octavo.pytorch.sources import from_factory

                defaults = from_factory(spec, base, folder / "model.onnx", arrays and module_example(arrays))
                return Origin(_move_to_cache(folder / "model.onnx"), defaults)
        case "torchvision":
            with needing_pytorch(spec.source):
                from octavo.pytorch.sources import from_torchvision

                return Origin(*from_torchvision(spec, base))
        case "hub":
            return _from_hub(spec, base)
        case "registry":
            from octavo.tracking.registry.pull import pull

            with _temporary_folder() as folder:
                pulled = pull(spec.source, folder / "model", own_suffix=True).path
                return _from_onnx(spec, fetch(str(_move_to_cache(pulled)), base, spec.sha256))
        case "catalog":
            defaults = Spec(source=spec.source, task="classify", preprocess=CATALOG[spec.source].preprocess)
            return _from_onnx(spec, fetch(spec.source, base, spec.sha256), defaults)
        case _:
            return _from_onnx(spec, fetch(spec.source, base, spec.sha256))


def _from_onnx(spec: Spec, path: Path, defaults: Spec | None = None) -> Origin:
    if pytorch_keys := [key for key in ("weights", "args", "train") if getattr(spec, key)]:
        raise OctavoError(
            f"{pytorch_keys[0]}: only a PyTorch source takes it, and {redact(spec.source)} is an ONNX file. Remove it."
        )
    # A checkpoint is a zip, and is often named ".pth.tar". Loading it gives the remedy that fits.
    if archives.is_archive(path) and not pytorch_files.describe(path):
        found = sorted(file for file in archives.unpack(path).rglob("*.onnx") if not file.name.startswith("._"))
        if len(found) != 1:
            raise OctavoError(
                f"{path}: expected one .onnx file in the archive, found {len(found)}. Give the model itself."
            )
        return Origin(found[0], defaults)
    return Origin(path, defaults)


def _from_hub(spec: Spec, base: Path) -> Origin:
    repository = Repository.parse(spec.source).pinned()
    config = repository.settings("config.json")
    buildable = not repository.file and (hub_config.is_timm(config) or config.get("architectures"))
    if buildable and (weights := _safetensors(repository)):
        return _export_from_hub(spec, base, repository, weights)
    file = repository.file or _onnx_file(repository)
    path = fetch(str(repository.need(file)), base, spec.sha256)
    if not archives.is_archive(path):
        for location in external.locations(load.parse(path), path):
            repository.need((Path(file).parent / location).as_posix())
    return _from_onnx(spec, path, _hub_defaults(spec, repository, exported=False) if config else None)


def _hub_defaults(spec: Spec, repository: Repository, exported: bool) -> Spec:
    # A spec with its own resizing drops the publisher's, and needs no warning that Octavo differs from it.
    return hub_config.defaults(repository, exported, warn="resize" not in spec.preprocess.model_fields_set)


def _safetensors(repository: Repository) -> list[Path]:
    if whole := repository.get("model.safetensors"):
        return [whole]
    shards = repository.settings("model.safetensors.index.json").get("weight_map", {}).values()
    return [repository.need(shard) for shard in sorted(set(shards)) if shard.endswith(".safetensors")]


def _onnx_file(repository: Repository) -> str:
    found = [file for file in repository.files() if file.endswith(".onnx")]
    if chosen := next((f for f in found if len(found) == 1 or f in ("model.onnx", "onnx/model.onnx")), None):
        return chosen
    if found:
        raise OctavoError(
            f"hf://{repository.name} has {len(found)} ONNX files. Name one, as in hf://{repository.name}/{found[0]}."
        )
    raise OctavoError(
        f"hf://{repository.name} has neither an ONNX file nor a timm or transformers model in safetensors, and Octavo "
        "unpickles nothing from a hub. Export the model yourself, and give the ONNX file."
    )


def _export_from_hub(spec: Spec, base: Path, repository: Repository, weights: list[Path]) -> Origin:
    if pytorch_keys := [key for key in ("weights", "args", "train") if getattr(spec, key)]:
        raise OctavoError(
            f"{pytorch_keys[0]}: a hub's model is taken as it is. Build yours in a factory, "
            '"source: file.py:function".'
        )
    fetch(str(weights[0]), base, spec.sha256)
    defaults = _hub_defaults(spec, repository, exported=True)
    shape = image_shape(spec, defaults)
    libraries = ("torch", "timm", "transformers", "onnxscript", "onnx", "onnx-ir")
    made_by = cache.made_by(libraries, "pytorch/exporter.py", "pytorch/hub.py", "graph/tidy.py")

    def fill(draft: Path) -> None:
        log.info("Exporting hf://%s to ONNX; later runs take it from the cache.", repository.name)
        worker.export(spec.source, weights[0].parent, shape, draft / "model.onnx")

    folder = cache.ensure(cache.entry("exports", repository.name, repository.revision, shape, made_by), fill)
    return Origin(folder / "model.onnx", defaults)


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    parent = cache.ensure(cache_dir() / "scratch", lambda _: None)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def _move_to_cache(path: Path) -> Path:
    """Keys the file on its hash, since a factory or an alias may give another model each time."""
    folder = cache.entry("models", files.sha256(path))
    return cache.ensure(folder, lambda draft: path.rename(draft / path.name)) / path.name
