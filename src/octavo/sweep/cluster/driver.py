"""The sweep as the driver sees it: hand out the work, gather it, then time and publish each combination."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ray
from ray.exceptions import RayError

from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.pipeline import dag
from octavo.pipeline.planned import PlannedModels
from octavo.pipeline.stages import plan, publish, report
from octavo.pipeline.workspace import Workspace
from octavo.runtimes.machine import fingerprint
from octavo.sweep.cluster import transfer
from octavo.sweep.cluster.dispatch import AFTER_WORKERS, Dispatcher
from octavo.sweep.cluster.worker import Output
from octavo.sweep.grid import Combination
from octavo.sweep.pareto import Trial

log = logging.getLogger(__name__)

# The statistics stay on the cluster, since no stage on the driver reads them.
_RETURNED = ("quantize", "evaluate")


@dataclass
class Pending:
    """A combination whose work is out. `keys` holds, for each model that is still in it, the key of each step."""

    combination: Combination
    workspace: Workspace
    planned: PlannedModels
    keys: dict[str, dict[str, str]] = field(default_factory=dict)


def sweep(root: Path, combinations: Sequence[Combination]) -> list[Trial]:
    dispatcher = Dispatcher()
    with scratch_folder() as scratch:
        workspaces = (Workspace(scratch / str(number), root) for number in range(len(combinations)))
        started = [found for pair in zip(combinations, workspaces, strict=True) if (found := _start(dispatcher, *pair))]
        # Timing waits for the last worker, since the driver's machine may be one.
        cpu_classes = _gather(dispatcher, started, scratch / "returned")
        return [trial for one in started for trial in _finish(dispatcher, one, cpu_classes)]


def _start(dispatcher: Dispatcher, combination: Combination, workspace: Workspace) -> Pending | None:
    try:
        started = Pending(combination, workspace, plan.run(workspace, combination.params))
    except OctavoError as error:
        _give_up(combination, error)
        return None
    for model in started.planned.models:
        try:
            started.keys[model] = dispatcher.start(workspace, model, started.planned.runtimes)
        except OctavoError as error:
            _give_up(combination, error)
    return started


def _gather(dispatcher: Dispatcher, started: Sequence[Pending], folder: Path) -> dict[str, str]:
    """Writes each file and score to disk as it comes, and gives the class of the CPU that made it."""
    waiting = {
        dispatcher.submitted[key]: (key, model, name)
        for one in started
        for model, keys in one.keys.items()
        for name, key in keys.items()
        if dag.stage_of(name).name in _RETURNED
    }
    dispatcher.submitted.clear()  # so that Ray frees each object once nothing waits for it
    total, cpu_classes = len(waiting), {}
    while waiting:
        (ready,), _ = ray.wait(list(waiting), fetch_local=False)
        key, model, name = waiting.pop(ready)
        try:
            output: Output = ray.get(ready)
        except RayError as error:
            output = Output(name, {}, error=f"Ray gave up on {name}: {_last_line(error)}")
        for warning in output.warnings:
            log.warning("%s: %s", model, warning)
        if output.error:
            dispatcher.failed[key] = f"models.{model}: {output.error}"
        else:
            transfer.write(output.contents, folder / key)
            dispatcher.made[key], cpu_classes[key] = folder / key, str(output.cpu_class)
        log.info("[%d/%d] %s: %s %s", total - len(waiting), total, model, name, "failed" if output.error else "done")
    return cpu_classes


def _finish(dispatcher: Dispatcher, started: Pending, cpu_classes: dict[str, str]) -> list[Trial]:
    workspace, here, entries = started.workspace, fingerprint().cpu_class, {}
    for model, keys in started.keys.items():
        try:
            for name, key in keys.items():
                if dag.stage_of(name).name in (*_RETURNED, *AFTER_WORKERS):
                    dispatcher.bring(workspace, model, name, key)
        except OctavoError as error:
            _give_up(started.combination, error)
            continue
        entry = started.planned.models[model]
        if others := sorted({cpu_classes.get(key, here) for key in keys.values()} - {here}):
            note = f"Made and scored on {' and '.join(others)} workers, and timed on {here}, where scores may differ."
            log.warning("%s: %s", model, note)
            entry = entry.model_copy(update={"notes": (*entry.notes, note)})
        entries[model] = entry
    if not entries:
        return []
    started.planned.model_copy(update={"models": entries}).save(workspace.model_list)
    report.run(workspace)
    return [Trial(started.combination.shown, result, found.version) for result, found in publish.publish_all(workspace)]


def _give_up(combination: Combination, error: OctavoError) -> None:
    log.warning("%s failed: %s", " ".join(combination.shown), error)


def _last_line(error: RayError) -> str:
    return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2][:300]
