"""The stages, their order and what each reads. All of it comes from Octavo's dvc.yaml, the one place that says so."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from octavo.core.shipped import shipped

if TYPE_CHECKING:
    from octavo.targets import Target


@dataclass(frozen=True)
class Stage:
    name: str
    # What follows the name in `octavo stage`: nothing, MODEL, or MODEL and RUNTIME.
    arguments: tuple[str, ...]
    # The earlier stages whose output for the same model it reads.
    inputs: tuple[str, ...]
    # The set of images that it reads, if any: "train", "calibration" or "evaluation".
    images: str | None

    def run(self, given: object) -> None:
        """A stage of one model is given a `StageContext`, and any other the `Workspace`."""
        module, function = ("per_model", self.name) if self.arguments else (self.name, "run")
        getattr(import_module(f"octavo.pipeline.stages.{module}"), function)(given)


@cache
def stages() -> dict[str, Stage]:
    """In the order that they run. A stage that a user added to their clone's dvc.yaml is not among them."""
    declared = YAML(typ="safe").load(shipped("dvc.yaml"))["stages"]
    bodies = {name: entry.get("do", entry) for name, entry in declared.items()}
    return {name: _stage(name, body) for name, body in bodies.items() if f"octavo stage {name}" in body["cmd"]}


def runtimes_for(target: "Target", listed: tuple[str, ...]) -> dict[str, str]:
    """For each listed runtime whose steps have work for that target's file, the runtime that does it.

    A file that isn't ONNX has just one runtime. Where that isn't listed, it takes the first one's steps, so that
    `quant.target` is all that a user has to change.
    """
    if target.is_onnx:
        return {name: name for name in listed}
    return {target.runtime if target.runtime in listed else listed[0]: target.runtime}


def steps(runtimes: tuple[str, ...]) -> list[str]:
    """A model's steps in order. A step is a stage, with its runtime where it takes one: "evaluate-tinygrad"."""
    found = []
    for stage in stages().values():
        if "RUNTIME" in stage.arguments:
            found += [f"{stage.name}-{runtime}" for runtime in runtimes]
        elif "MODEL" in stage.arguments:
            found.append(stage.name)
    return found


def stage_of(step: str) -> Stage:
    return stages()[step.partition("-")[0]]


def runtime_of(step: str) -> str:
    """Empty for a stage that takes none."""
    return step.partition("-")[2]


def _stage(name: str, body: dict[str, Any]) -> Stage:
    dependencies = "\n".join(body.get("deps", ()))
    return Stage(
        name,
        arguments=("MODEL", "RUNTIME")[: body["cmd"].count("${")],
        inputs=tuple(re.findall(r"(?m)^models/built/[^/]+/(\w+)$", dependencies)),
        images=next(iter(re.findall(r"(?m)^data/built/[^/]+/(\w+)\.json$", dependencies)), None),
    )
