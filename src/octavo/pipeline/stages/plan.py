"""Checks the parameters, and writes each other stage's config."""

import logging
from collections.abc import Iterator
from typing import Any

from octavo import runtimes
from octavo.config.params import FILE, Data, Params
from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import holds_arrays
from octavo.models.schema import read_params
from octavo.pipeline import code_hashes, dag, defaults
from octavo.pipeline.planned import PlannedModel, PlannedModels, StageConfig
from octavo.pipeline.stamps import hash_data, hash_file, hash_source, stamp
from octavo.pipeline.step import naming
from octavo.pipeline.workspace import Workspace, atomic_folder
from octavo.quantizer.engines import check_recipe, engine_of
from octavo.runtimes.machine import fingerprint
from octavo.targets import target_of

log = logging.getLogger(__name__)

# The keys of a spec that make the float model.
MODEL_KEYS = set(Spec.model_fields) - {"version", "train", "data", "quant", "gate"}
TRAIN_KEYS = {"source", "args", "preprocess", "train"}


def run(workspace: Workspace, params: Params | None = None) -> PlannedModels:
    params = params or read_params(workspace.folder / FILE)
    check(params)
    entries, skipped, configs = {}, {}, {}
    for name, choice in defaults.choose(params).items():
        if choice.note:
            log.warning("%s", choice.note)
        if choice.data is None:
            skipped[name] = choice.note or ""
            configs[name] = dict.fromkeys(dag.steps(params.runtimes), StageConfig(idle=True))
            continue
        entries[name] = PlannedModel(
            spec=params.spec(name), data=choice.data, notes=(choice.note,) if choice.note else ()
        )
        with naming(name):
            configs[name] = dict(_configs(workspace, params, params.spec(name), choice.data))

    planned = PlannedModels(models=entries, skipped=skipped, runtimes=params.runtimes, stamp=stamp("report"))
    with atomic_folder(workspace.planned) as draft:
        planned.save(draft / workspace.model_list.name)
        for name, by_step in configs.items():
            for step, config in by_step.items():
                config.save(draft / workspace.config(name, step).relative_to(workspace.planned))
    # `report` depends on these, even where there is no model.
    for folder in workspace.built:
        folder.mkdir(parents=True, exist_ok=True)
    return planned


def check(params: Params) -> None:
    """Refuses what no stage could carry out, without touching a file."""
    for runtime in params.runtimes:
        runtimes.check(runtime)
    for name in params.models:
        params.data_of(name)
        quant = params.spec(name).quant
        with naming(name):
            engine_of(quant).check(quant)
            judged = target_of(quant).runtime
        if judged not in params.runtimes:
            raise OctavoError(f"{FILE}: runtimes: expected {judged} among them, since the gate judges its numbers.")


def _configs(workspace: Workspace, params: Params, spec: Spec, data: Data) -> Iterator[tuple[str, StageConfig]]:
    def keys(names: set[str]) -> dict[str, Any]:
        return spec.model_dump(mode="json", include=names, exclude_unset=True)

    machine, trains = fingerprint(), bool(spec.train and not spec.weights)
    source = hash_source(workspace, spec)
    extras = [hash_file(workspace.root, name) for name in (spec.weights, spec.classes) if isinstance(name, str)]
    decoder = code_hashes.users(spec.decode, workspace.code_folders) if spec.decode and ":" in spec.decode else None
    images = [hash_data(workspace.root, data.source, data.sha256), hash_data(workspace.root, data.calibration)]
    limit = None if params.evaluate.samples == "all" else params.evaluate.samples
    quant = spec.quant.model_dump(mode="json")
    # Arrays are the only input that their model is sure to run on, so every stage that runs it depends on them.
    trial: dict[str, Any] = {"data": data} if holds_arrays(data.source, workspace.root) else {}
    arrays = {"arrays": images[0]} if trial else {}
    check_recipe(spec, arrays=bool(trial))

    yield (
        "data",
        StageConfig(
            data=data, trains=trains, limit=limit, samples=spec.quant.samples, stamp=stamp("data", images=images)
        ),
    )
    training = StageConfig(
        settings=keys(TRAIN_KEYS), data=Data(source=data.source), stamp=stamp("train", source=source)
    )
    yield "train", training if trains else StageConfig(idle=True)
    yield (
        "fetch",
        StageConfig(
            settings=keys(MODEL_KEYS),
            trains=trains,
            stamp=stamp("fetch", source=source, files=extras, **arrays),
            **trial,
        ),
    )
    # `export` checks these names, so that a wrong one wastes no calibration and a new one doesn't repeat it.
    yield "export", StageConfig(settings={"quant": {"exclude": quant["exclude"]}}, stamp=stamp("export"), **trial)
    statistical = {key: value for key, value in quant.items() if key in engine_of(spec.quant).calibration_keys}
    yield "calibrate", StageConfig(settings={"quant": statistical}, data=data, stamp=stamp("calibrate"))
    yield "quantize", StageConfig(settings={"quant": quant}, data=data, stamp=stamp("quantize", decoder=decoder))
    for runtime in params.runtimes:
        libraries = runtimes.runtime_named(runtime).libraries
        limit = None if runtime == target_of(spec.quant).runtime else params.evaluate.cross_check
        scoring = stamp("evaluate", *libraries, decoder=decoder, cpu_class=machine.cpu_class)
        yield f"evaluate-{runtime}", StageConfig(settings={"quant": quant}, data=data, limit=limit, stamp=scoring)
        timing = stamp("benchmark", *libraries, machine=machine.model_dump(), **arrays)
        yield f"benchmark-{runtime}", StageConfig(benchmark=params.benchmark, stamp=timing, **trial)
