"""The sweep as the driver sees it: hand out the work, gather it, then time and publish each point."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
from ray.exceptions import RayError

from octavo.core.errors import OctavoError
from octavo.pipeline.orders import Roster
from octavo.pipeline.stages import plan, publish, report
from octavo.pipeline.workspace import Workspace
from octavo.runtimes.machine import fingerprint
from octavo.sweep.cluster import parcels
from octavo.sweep.cluster.dispatch import Dispatcher
from octavo.sweep.cluster.worker import Output
from octavo.sweep.grid import Point
from octavo.sweep.pareto import Trial

log = logging.getLogger(__name__)


@dataclass
class Started:
    """A point whose work is out. `keys` holds, for each model that is still in it, the key of each step."""

    point: Point
    workspace: Workspace
    roster: Roster
    keys: dict[str, dict[str, str]] = field(default_factory=dict)


def sweep(root: Path, points: Sequence[Point]) -> list[Trial]:
    dispatcher = Dispatcher()
    with TemporaryDirectory(prefix="octavo-sweep-") as scratch:
        workspaces = (Workspace(Path(scratch) / str(number), root) for number in range(len(points)))
        started = [found for pair in zip(points, workspaces, strict=True) if (found := _start(dispatcher, *pair))]
        # Timing waits for the last worker, since the driver's machine may be one.
        cpu_classes = _gather(dispatcher, started, Path(scratch) / "returned")
        return [trial for one in started for trial in _finish(dispatcher, one, cpu_classes)]


def _start(dispatcher: Dispatcher, point: Point, workspace: Workspace) -> Started | None:
    try:
        started = Started(point, workspace, plan.run(workspace, point.params))
    except OctavoError as error:
        _give_up(point, error)
        return None
    for model in started.roster.models:
        try:
            started.keys[model] = dispatcher.start(workspace, model, started.roster.runtimes)
        except OctavoError as error:
            _give_up(point, error)
    return started


def _gather(dispatcher: Dispatcher, started: Sequence[Started], folder: Path) -> dict[str, str]:
    """Writes each file and score to disk as it comes, and gives the class of the CPU that made it."""
    waiting = {
        dispatcher.away[key]: (key, model, name)
        for one in started
        for model, keys in one.keys.items()
        for name, key in keys.items()
        if name.startswith(("quantize", "evaluate"))
    }
    dispatcher.away.clear()  # so that Ray frees each object once nothing waits for it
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
            parcels.write(output.contents, folder / key)
            dispatcher.made[key], cpu_classes[key] = folder / key, str(output.cpu_class)
        log.info("[%d/%d] %s: %s %s", total - len(waiting), total, model, name, "failed" if output.error else "done")
    return cpu_classes


def _finish(dispatcher: Dispatcher, started: Started, cpu_classes: dict[str, str]) -> list[Trial]:
    workspace, here, entries = started.workspace, fingerprint().cpu_class, {}
    for model, keys in started.keys.items():
        try:
            for name, key in keys.items():
                if name.startswith(("quantize", "evaluate", "benchmark")):
                    dispatcher.bring(workspace, model, name, key)
        except OctavoError as error:
            _give_up(started.point, error)
            continue
        entry = started.roster.models[model]
        if others := sorted({cpu_classes.get(key, here) for key in keys.values()} - {here}):
            note = f"Made and scored on {' and '.join(others)} workers, and timed on {here}, where scores may differ."
            log.warning("%s: %s", model, note)
            entry = entry.model_copy(update={"notes": (*entry.notes, note)})
        entries[model] = entry
    if not entries:
        return []
    started.roster.model_copy(update={"models": entries}).save(workspace.roster)
    report.run(workspace)
    return [Trial(started.point.shown, result, found.version) for result, found in publish.publish_all(workspace)]


def _give_up(point: Point, error: OctavoError) -> None:
    log.warning("%s failed: %s", " ".join(point.shown), error)


def _last_line(error: RayError) -> str:
    return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2][:300]
