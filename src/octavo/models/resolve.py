"""Any MODEL as a runnable file on this machine, with its complete spec."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from octavo.config.overrides import apply
from octavo.config.reading import read_json, read_yaml
from octavo.config.spec import Spec
from octavo.config.spelling import lists_names
from octavo.core import files
from octavo.core.arrays import Outputs
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.graph import load, metadata
from octavo.graph.adapt import MODEL, Facts, adapt, trial_outputs
from octavo.graph.metadata import Metadata
from octavo.models.complete import complete, describe, inherit
from octavo.models.example import arrays_in, first_run
from octavo.models.origin import obtain
from octavo.models.other_files import trial_run
from octavo.models.reading import with_reading
from octavo.models.schema import parse_spec
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import Feed, is_channels_last
from octavo.sources import cache
from octavo.sources.kinds import kind, named_paths
from octavo.sources.urls import file_name, redact
from octavo.tasks.decoder import Misread, is_own

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resolved:
    """`path` is self-contained. `sha256` is that of the source's own ONNX files, and `metadata` what that held.

    Relative paths in `spec` start at `base`, and its URLs hold no credentials.
    """

    path: Path
    spec: Spec
    name: str
    base: Path = Path()
    metadata: Metadata | None = None
    sha256: str | None = None
    quantized: bool = False
    assumed: tuple[str, ...] = ()
    fault: str | None = None  # why an image model does not run; it can still be inspected
    example: Feed | None = None  # its first sample, where its data is arrays
    outputs: dict[str, tuple[int, ...]] = field(default_factory=dict)  # their shapes in the trial run
    files: tuple[Path, ...] = ()  # all that it was read from, which no output may replace
    data: str | None = field(default=None, repr=False)  # the spec's own as it was typed, with any credentials


def resolve(
    model: str | Path,
    overrides: Sequence[str] = (),
    *,
    images: bool = True,
    arrays: Dataset | None = None,
    own_data: bool = False,
) -> Resolved:
    """With `images`, the model has been run once, on an image or on the first of `arrays`. Without, any file will do.

    With `own_data`, the arrays are those that its spec names, if it does.
    """
    source, here = str(model), Path.cwd()
    if kind(source, here) == "file" and Path(source).suffix.lower() in (".yaml", ".yml"):
        path = Path(source).expanduser()
        mapping, base = read_yaml(path), path.absolute().parent
    else:
        mapping, base = {"source": source}, here
    merged = apply(mapping, overrides)
    if base != here:
        merged |= {key: _from_here(key, value) for key, value in apply({}, overrides).items() if isinstance(value, str)}
        if isinstance(machine := apply({}, overrides).get("quant", {}).get("machine"), str):
            merged["quant"] = merged["quant"] | {"machine": str(Path(machine).expanduser().absolute())}
    spec = parse_spec(merged, redact(source))
    arrays = arrays_in(spec.data, base) if own_data else arrays
    return resolve_spec(spec, base, _name(source), images=images, arrays=arrays)


def resolve_spec(spec: Spec, base: Path, name: str, *, images: bool = True, arrays: Dataset | None = None) -> Resolved:
    origin = obtain(spec, base, arrays)
    shown = {key: redact(value) for key in ("source", "weights", "data") if (value := getattr(spec, key))}
    named = named_paths([*spec.model_dump().values(), spec.quant.machine], base)
    try:
        parts, stamped, properties, quantized = _read(file := ModelFile(origin.path))
    except OctavoError:
        cache.forget_download(origin.path)
        raise
    filled = _inherited(spec, stamped, origin.defaults, properties, name, images)
    hashes = [files.sha256(part) for part in parts]
    # A retraining may change the external weights alone.
    whole = hashlib.sha256("".join(hashes).encode()).hexdigest() if len(hashes) > 1 else hashes[0]
    if file.is_onnx:
        path, facts, trial = _adapted(origin.path, hashes, spec, filled.preprocess.size, images and not arrays)
    else:
        path, facts, trial = file.path, *trial_run(file.path, spec)
    if facts.gained_batch:
        log.warning("%s takes an image with no batch axis. Files made from it take a batch of one instead.", name)
    fault, example, assumed = facts.fault if facts.broken and not arrays else None, None, list[str]()
    if arrays:
        example, trial = first_run(path, arrays)
        facts = _for_arrays(facts, example)
    if arrays or not facts.fault:
        filled, model = describe(filled, spec, facts, trial, properties, base)
        model = replace(model, answers=bool(stamped and stamped.recipe and stamped.recipe.output == "answers"))
        filled, assumed = complete(filled, model, facts, quantized, arrays=bool(arrays))
        with nullcontext() if images else suppress(Misread):
            filled, notes = with_reading(filled, model, warn=images)
            assumed += notes
    elif images:
        raise OctavoError(f"{name}: {facts.fault}")
    resolved = Resolved(
        path, filled.model_copy(update=shown), name, base, stamped, whole, quantized, tuple(assumed), fault, example
    )
    if images:
        announce(resolved)
    return replace(resolved, outputs={key: x.shape for key, x in trial.items()}, files=(*parts, *named), data=spec.data)


def _read(file: ModelFile) -> tuple[Sequence[Path], Metadata | None, Mapping[str, str], bool]:
    """The files that it consists of, Octavo's metadata, its other properties, and whether it is quantized.

    One that isn't ONNX counts as quantized: it can be scored and timed, and can't be quantized again.
    """
    if not file.is_onnx:
        return [file.path], file.metadata, {}, True
    proto = load.parse(file.path)
    parts = load.parts(proto, file.path)
    return parts, metadata.read(proto, str(file.path)), metadata.properties(proto), load.is_quantized(proto)


def _inherited(
    spec: Spec, stamped: Metadata | None, defaults: Spec | None, properties: Mapping[str, str], name: str, decodes: bool
) -> Spec:
    """The spec with what the file says of itself, but never with code that only the file names."""
    if stamped and is_own(stamped.decode) and not spec.decode:
        if decodes:
            raise OctavoError(
                f'{name} is decoded by "{stamped.decode}", which is code. Octavo runs it only if you name it yourself: '
                f"add -S decode={stamped.decode} if you trust it."
            )
        stamped = stamped.model_copy(update={"decode": None})
    return inherit(spec, stamped, defaults, properties)


def announce(resolved: Resolved) -> None:
    if resolved.assumed:
        log.info("Assumed for %s: %s. Change any with -S key=value.", resolved.name, ", ".join(resolved.assumed))


def _adapted(
    path: Path, hashes: list[str], spec: Spec, size: tuple[int, int] | None, for_images: bool
) -> tuple[Path, Facts, Outputs]:
    def fill(draft: Path) -> None:
        (draft / "facts.json").write_text(adapt(path, spec, size, draft, for_images).model_dump_json(), "utf-8")

    asked = spec.model_dump(include={"outputs", "shapes", "opset", "task", "anchors"})
    folder = cache.ensure(cache.entry("adapted", hashes, asked, size, for_images, graph_code()), fill)
    changed, facts = folder / MODEL, read_json(Facts, folder / "facts.json")
    return changed if changed.exists() else path, facts, trial_outputs(facts, folder)


def _for_arrays(facts: Facts, example: Feed) -> Facts:
    """A model that could take images has the example's size, and any model has the example's batch."""
    first = next(iter(example.values()))
    facts = facts.model_copy(update={"batch": len(first) if first.ndim else 1, "normalises": None})
    if not facts.takes_image:
        return facts
    height, width, channels = np.roll(first.shape[1:], 0 if is_channels_last(first.shape) else -1).tolist()
    return facts.model_copy(update={"sides": (height, width), "channels": channels, "takes_image": channels in (1, 3)})


def graph_code() -> list[str | None]:
    """What a file derived by the graph passes depends on, besides its inputs."""
    return cache.made_by(("onnx", "onnx-ir", "onnxscript", "onnxruntime", "numpy"), "graph/*.py")


def _from_here(key: str, value: Any) -> Any:
    """A path given with -S starts at the current folder, unlike one in the spec's file."""
    if key == "classes" and lists_names(value):
        return value
    if key in ("source", "weights", "classes", "data") and kind(value, Path.cwd()) == "file":
        return str(Path(value).expanduser().absolute())
    if key in ("source", "decode", "metric") and kind(value) == "factory":
        place, _, function = value.rpartition(":")
        file = Path(place if place.endswith(".py") else f"{place}.py")
        return f"{file.absolute()}:{function}" if file.exists() else value
    return value


def _name(source: str) -> str:
    match kind(source, Path.cwd()):
        case "registry":
            return re.split("[@/]", source.removeprefix("models:/"))[0]
        case "factory" | "torchvision":
            return source.rpartition(":")[2]
        case "file":
            return Path(source).stem
        case _:
            return file_name(source).removesuffix(".onnx")
