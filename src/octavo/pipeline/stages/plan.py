"""Checks the parameters, and writes each other stage's config."""

import logging
from pathlib import Path
from typing import Any

from octavo import runtimes
from octavo.config.params import FILE, Data, Params
from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import holds_arrays
from octavo.measure.makers import TOOLS
from octavo.metrics import own_metric
from octavo.models.schema import read_params
from octavo.pipeline import code_hashes, dag, defaults
from octavo.pipeline.data_hashes import of_file, of_images
from octavo.pipeline.planned import PlannedModel, PlannedModels, StageConfig, Stamped
from octavo.pipeline.stamps import factory_libraries, hash_source, stamp
from octavo.pipeline.step import naming
from octavo.pipeline.workspace import Workspace, atomic_folder
from octavo.quantizer import engines
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.remote.host import check_host
from octavo.sources.secrets import refuse_secrets
from octavo.targets import target_of
from octavo.tasks.decoder import is_own

log = logging.getLogger(__name__)

# The keys of a spec that make the float model.
MODEL_KEYS = set(Spec.model_fields) - {"version", "train", "data", "quant", "gate", "metric"}
TRAIN_KEYS = {"source", "args", "preprocess", "train"}


def run(workspace: Workspace, params: Params | None = None) -> PlannedModels:
    planned, configs = make(workspace, params)
    for note in (*planned.skipped.values(), *(note for entry in planned.models.values() for note in entry.notes)):
        log.warning("%s", note)
    with atomic_folder(workspace.planned) as draft:
        for path, config in configs.items():
            config.save(draft / path.relative_to(workspace.planned))
    # `report` depends on these, even where there is no model.
    for folder in workspace.built:
        folder.mkdir(parents=True, exist_ok=True)
    return planned


def make(workspace: Workspace, params: Params | None = None) -> tuple[PlannedModels, dict[Path, Stamped]]:
    """The list of models, and every file that the stage would write now, that list included."""
    params = params or read_params(workspace.folder / FILE)
    check(params)
    entries, skipped, configs = {}, {}, dict[Path, Stamped]()
    for name, choice in defaults.choose(params).items():
        if choice.data is None:
            skipped[name] = choice.note or ""
            steps = dict.fromkeys(dag.steps(params.runtimes), StageConfig(idle=True))
        else:
            notes = (choice.note,) if choice.note else ()
            entries[name] = PlannedModel(spec=params.spec(name), data=choice.data, notes=notes)
            with naming(name):
                steps = _configs(workspace, params, params.spec(name), choice.data)
        configs |= {workspace.config(name, step): config for step, config in steps.items()}
    planned = PlannedModels(models=entries, skipped=skipped, runtimes=params.runtimes, stamp=stamp("report"))
    return planned, configs | {workspace.model_list: planned}


def check(params: Params) -> None:
    """Refuses what no stage could carry out, without touching a file."""
    for section, entries in params.model_dump(include={"models", "data"}).items():
        refuse_secrets(entries, f"{FILE}: {section}")
    for runtime in params.runtimes:
        runtimes.installed(runtime)
    if params.benchmark.host is not None:
        check_host(params.benchmark.host)
    for name in params.models:
        params.data_of(name)
        quant = params.spec(name).quant
        with naming(name):
            engines.check(quant)
            judged = target_of(quant).runtime
        if not params.runtimes or judged not in dag.runtimes_for(target_of(quant), params.runtimes).values():
            listed = ",".join((*params.runtimes, judged))
            raise OctavoError(
                f"{FILE}: runtimes: expected {judged} among them, since the gate judges its numbers for {name}. "
                f"Add it with: dvc exp run -S 'runtimes=[{listed}]'"
            )


def _configs(workspace: Workspace, params: Params, spec: Spec, data: Data) -> dict[str, StageConfig]:
    def keys(names: set[str]) -> dict[str, Any]:
        return spec.model_dump(mode="json", include=names, exclude_unset=True)

    root, machine, trains = workspace.root, fingerprint(), bool(spec.train and not spec.weights)
    source, folders = hash_source(workspace, spec), workspace.code_folders
    extras = [of_file(name, root) for name in (spec.weights, spec.classes) if isinstance(name, str)]
    decoder = code_hashes.users(spec.decode, folders) if spec.decode and is_own(spec.decode) else None
    metric = {"metric": code_hashes.users(own_metric.checked(spec.metric), folders)} if spec.metric else {}
    images = [of_images(data.source, root, data.sha256), of_images(data.calibration, root)]
    limit = None if params.evaluate.samples == "all" else params.evaluate.samples
    quant = spec.quant.model_dump(mode="json")
    # Arrays are the only input that their model is sure to run on, so every stage that runs it depends on them.
    trial: dict[str, Any] = {"data": data} if holds_arrays(data.source, root) else {}
    arrays = {"arrays": images[0]} if trial else {}
    engines.check_recipe(spec, root, arrays=bool(trial))
    measured = {"machine_file": of_file(spec.quant.machine, root)} if spec.quant.machine else {}

    listed = stamp("data", images=images)
    steps = {"data": StageConfig(data=data, trains=trains, limit=limit, samples=spec.quant.samples, stamp=listed)}
    # The hash of its code leaves out `config/`, so the values of the defaults are given here.
    values = spec.model_dump(mode="json", include={"preprocess", "train"})
    trained = stamp("train", *factory_libraries(workspace, spec), source=source, values=values)
    training = StageConfig(settings=keys(TRAIN_KEYS), data=Data(source=data.source), stamp=trained)
    steps["train"] = training if trains else StageConfig(idle=True)
    fetched = stamp("fetch", source=source, files=extras, **arrays)
    steps["fetch"] = StageConfig(settings=keys(MODEL_KEYS), trains=trains, stamp=fetched, **trial)
    # `export` checks these names, so that a wrong one wastes no calibration and a new one doesn't repeat it.
    steps["export"] = StageConfig(settings={"quant": {"exclude": quant["exclude"]}}, stamp=stamp("export"), **trial)
    statistical = {key: value for key, value in quant.items() if key in engines.CALIBRATION_KEYS}
    steps["calibrate"] = StageConfig(settings={"quant": statistical}, data=data, stamp=stamp("calibrate", **measured))
    # Only a search reads the gate, so that otherwise a new limit makes no new file.
    recipe = {"quant": quant} | ({"gate": spec.gate.model_dump(mode="json")} if spec.quant.searches else {})
    if spec.quant.search:
        recipe, measured = recipe | keys({"metric"}), measured | metric
    steps["quantize"] = StageConfig(settings=recipe, data=data, stamp=stamp("quantize", decoder=decoder, **measured))
    used = dag.runtimes_for(target_of(spec.quant), params.runtimes)
    for runtime in params.runtimes:
        if runtime not in used:
            steps |= {f"{stage}-{runtime}": StageConfig(idle=True) for stage in ("evaluate", "benchmark")}
            continue
        libraries = runtimes.runtime_named(used[runtime]).libraries
        limit = None if used[runtime] == target_of(spec.quant).runtime else params.evaluate.cross_check
        tools = [TOOLS[name].package for name in target_of(spec.quant).checked_by]
        scoring = stamp("evaluate", *libraries, *tools, decoder=decoder, cpu_class=machine.cpu_class, **metric)
        settings = {"quant": quant} | keys({"metric"})
        steps[f"evaluate-{runtime}"] = StageConfig(settings=settings, data=data, limit=limit, stamp=scoring)
        timing = stamp("benchmark", *libraries, machine=machine.model_dump(), **arrays)
        asked = params.benchmark if limit is None else params.benchmark.model_copy(update={"host": None})
        steps[f"benchmark-{runtime}"] = StageConfig(benchmark=asked, stamp=timing, **trial)
    return steps
