"""Checks the parameters, and writes each other stage's order."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from octavo import runtimes
from octavo.config.params import FILE, Data, Params, read_params
from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.builtin import SCHEME
from octavo.measure.result import JUDGED_RUNTIME
from octavo.pipeline import code, contents, defaults
from octavo.pipeline.orders import Entry, Order, Roster
from octavo.pipeline.workspace import Workspace, whole
from octavo.quantizer.recipes import check as check_recipe
from octavo.runtimes.machine import fingerprint
from octavo.sources.cache import library_version
from octavo.sources.fetch import fetch
from octavo.sources.kinds import kind

log = logging.getLogger(__name__)

_IMAGES = ("numpy", "pillow")
_GRAPHS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript")
_TORCH = ("torch", "torchvision", "timm", "transformers")
LIBRARIES = {
    "data": _IMAGES,
    "train": (*_IMAGES, *_TORCH),
    "fetch": (*_GRAPHS, *_TORCH),
    "export": _GRAPHS,
    "calibrate": (*_IMAGES, *_GRAPHS),
    "quantize": (*_IMAGES, *_GRAPHS, "scipy"),
    "evaluate": (*_IMAGES, "onnxruntime", "scipy", "faster-coco-eval"),
    "benchmark": ("onnxruntime",),
    "report": ("scipy", "jinja2", "matplotlib"),
}
# The keys of a spec that make the float model.
MODEL_KEYS = set(Spec.model_fields) - {"version", "train", "data", "quant", "gate"}
TRAIN_KEYS = {"source", "args", "preprocess", "train"}
# The keys of `quant` that the statistics depend on.
CALIBRATE_KEYS = {"engine", "mode", "calibration", "target", "max_error"}


def run(workspace: Workspace, params: Params | None = None) -> Roster:
    params = params or read_params(workspace.folder / FILE)
    check(params)
    entries, skipped, orders = {}, {}, {}
    for name, choice in defaults.choose(params).items():
        if choice.note:
            log.warning("%s", choice.note)
        if choice.data is None:
            skipped[name] = choice.note or ""
            orders[name] = dict.fromkeys(steps(params.runtimes), Order(idle=True))
            continue
        entries[name] = Entry(spec=params.spec(name), data=choice.data, notes=(choice.note,) if choice.note else ())
        with _about(name):
            orders[name] = dict(_orders(workspace, params, params.spec(name), choice.data))

    roster = Roster(models=entries, skipped=skipped, runtimes=params.runtimes, stamp=_stamp("report"))
    with whole(workspace.planned) as draft:
        roster.save(draft / workspace.roster.name)
        for name, by_step in orders.items():
            for step, order in by_step.items():
                order.save(draft / workspace.order(name, step).relative_to(workspace.planned))
    # `report` depends on these, even where there is no model.
    for folder in workspace.built:
        folder.mkdir(parents=True, exist_ok=True)
    return roster


def check(params: Params) -> None:
    """Refuses what no stage could carry out, without touching a file."""
    for runtime in params.runtimes:
        runtimes.check(runtime)
    if JUDGED_RUNTIME not in params.runtimes:
        raise OctavoError(f"{FILE}: runtimes: expected {JUDGED_RUNTIME} among them, since the gate judges its numbers.")
    for name in params.models:
        params.data_of(name)
        with _about(name):
            check_recipe(params.spec(name))


def steps(runtime_names: tuple[str, ...]) -> list[str]:
    """A model's steps, in the order that they run."""
    measured = [f"{stage}-{runtime}" for stage in ("evaluate", "benchmark") for runtime in runtime_names]
    return ["data", "train", "fetch", "export", "calibrate", "quantize", *measured]


def _orders(workspace: Workspace, params: Params, spec: Spec, data: Data) -> Iterator[tuple[str, Order]]:
    def keys(names: set[str]) -> dict[str, Any]:
        return spec.model_dump(mode="json", include=names, exclude_unset=True)

    machine, trains = fingerprint(), bool(spec.train and not spec.weights)
    source = _hash_source(workspace, spec)
    extras = [_hash_file(workspace.root, name) for name in (spec.weights, spec.classes) if isinstance(name, str)]
    decoder = code.users(spec.decode, workspace.code_folders) if spec.decode and ":" in spec.decode else None
    images = [_hash_data(workspace.root, data.source, data.sha256), _hash_data(workspace.root, data.calibration)]
    limit = None if params.evaluate.samples == "all" else params.evaluate.samples
    quant = spec.quant.model_dump(mode="json")

    stamp = _stamp("data", images=images)
    yield "data", Order(data=data, trains=trains, limit=limit, samples=spec.quant.samples, stamp=stamp)
    training = Order(settings=keys(TRAIN_KEYS), data=Data(source=data.source), stamp=_stamp("train", source=source))
    yield "train", training if trains else Order(idle=True)
    yield "fetch", Order(settings=keys(MODEL_KEYS), trains=trains, stamp=_stamp("fetch", source=source, files=extras))
    yield "export", Order(stamp=_stamp("export"))
    statistical = {key: value for key, value in quant.items() if key in CALIBRATE_KEYS}
    yield "calibrate", Order(settings={"quant": statistical}, data=data, stamp=_stamp("calibrate"))
    yield "quantize", Order(settings={"quant": quant}, data=data, stamp=_stamp("quantize", decoder=decoder))
    for runtime in params.runtimes:
        stamp = _stamp("evaluate", runtime, decoder=decoder, cpu_class=machine.cpu_class)
        limit = None if runtime == JUDGED_RUNTIME else params.evaluate.cross_check
        yield f"evaluate-{runtime}", Order(settings={"quant": quant}, data=data, limit=limit, stamp=stamp)
        stamp = _stamp("benchmark", runtime, machine=machine.model_dump())
        yield f"benchmark-{runtime}", Order(benchmark=params.benchmark, stamp=stamp)


def _stamp(stage: str, *libraries: str, **inputs: object) -> dict[str, Any]:
    versions = {library: library_version(library) for library in (*LIBRARIES[stage], *libraries)}
    return {**inputs, "code": _code(stage), "libraries": versions}


def _hash_source(workspace: Workspace, spec: Spec) -> str | None:
    """None for a remote source, which its name pins until the user changes it or its `sha256`."""
    match kind(spec.source, workspace.root):
        case "factory":
            return code.users(spec.source, workspace.code_folders)
        case "file":
            return contents.of_model(fetch(spec.source, workspace.root))
    return None


def _hash_file(base: Path, source: str) -> str | None:
    return contents.of_files([fetch(source, base)]) if kind(source, base) == "file" else None


def _hash_data(base: Path, source: str | None, sha256: str | None = None) -> str | None:
    if source is None or source.startswith(SCHEME) or kind(source) in ("url", "hub"):
        return None
    return contents.of_images(source, base, sha256)


@cache
def _code(stage: str) -> str:
    return code.own(f"octavo.pipeline.stages.{stage}")


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except OctavoError as error:
        raise OctavoError(f"models.{name}: {error}") from error
