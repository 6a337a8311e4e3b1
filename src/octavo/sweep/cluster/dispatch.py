"""Turning each combination's plan into work. A step with the same config and inputs as an earlier one is done once."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline import dag, step
from octavo.pipeline.context import StageContext
from octavo.pipeline.planned import StageConfig
from octavo.pipeline.workspace import Workspace
from octavo.sweep.cluster import transfer
from octavo.sweep.cluster.transfer import SharedFiles
from octavo.sweep.cluster.user_files import to_send
from octavo.sweep.cluster.worker import MANIFEST, Output, RemoteStep, run_step, sent_name

ON_WORKERS = ("calibrate", "quantize", "evaluate")
# Timings compare only within one quiet machine, so the driver takes them once the workers are done.
AFTER_WORKERS = ("benchmark",)


@dataclass
class Dispatcher:
    """By key, `made` holds the folder of each finished step, and `submitted` the object of each on the cluster."""

    made: dict[str, Path] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    submitted: dict[str, Any] = field(default_factory=dict)
    sent: dict[str, SharedFiles] = field(default_factory=dict)

    def start(self, workspace: Workspace, model: str, runtimes: tuple[str, ...]) -> dict[str, str]:
        """Prepares the float model here, hands the heavy steps to the cluster, and gives every step's key."""
        keys: dict[str, str] = {}
        for name in dag.steps(runtimes):
            stage = dag.stage_of(name)
            manifest = workspace.output(model, "data") / f"{stage.images}.json"
            hashes = map(files.sha256, (workspace.config(model, name), *([manifest] if stage.images else [])))
            key = keys[name] = _digest(model, name, *hashes, *(keys[given] for given in stage.inputs))
            if stage.name in ON_WORKERS and key not in self.submitted:
                inputs = [self._output(workspace, model, given, keys[given]) for given in stage.inputs]
                self.submitted[key] = run_step.remote(self._remote_step(workspace, model, name), *inputs)
            elif stage.name not in (*ON_WORKERS, *AFTER_WORKERS):
                self.bring(workspace, model, name, key)
        return keys

    def bring(self, workspace: Workspace, model: str, name: str, key: str) -> None:
        """Puts a step's output in the workspace: from another combination's, or else by running the step here."""
        if key in self.failed:
            raise OctavoError(self.failed[key])
        if key in self.made:
            shutil.copytree(self.made[key], workspace.output(model, name), copy_function=_link)
            return
        try:
            step.run(workspace, model, name)
        except OctavoError as error:
            self.failed[key] = str(error)
            raise
        self.made[key] = workspace.output(model, name)

    def _output(self, workspace: Workspace, model: str, name: str, key: str) -> Any:
        if key not in self.submitted:
            self.submitted[key] = ray.put(Output(name, transfer.read(workspace.output(model, name))))
        return self.submitted[key]

    def _remote_step(self, workspace: Workspace, model: str, name: str) -> RemoteStep:
        config, stage = StageConfig.load(workspace.config(model, name)), dag.stage_of(name)
        here = StageContext(workspace, model, "", config, workspace.output(model, "data"))
        # Before it quantizes, that stage checks the labels of the images that will be scored.
        purposes = {str(stage.images), *(["evaluation"] if stage.name == "quantize" else [])}
        images = {purpose: self._images(here, purpose) for purpose in purposes}
        # The config's data source may hold credentials, and a worker has no use for it.
        sendable = config.model_copy(update={"data": None})
        return RemoteStep(model, name, sendable, images, self._send(to_send(here.spec(), workspace.root)))

    def _images(self, here: StageContext, purpose: str) -> SharedFiles:
        manifest = here.workspace.output(here.model, "data") / f"{purpose}.json"
        if (key := files.sha256(manifest)) not in self.sent:
            dataset = here.images(purpose)
            paths = {sent_name(each): dataset.path(each) for each in dataset.files}
            self.sent[key] = SharedFiles.send(key, {MANIFEST: manifest, **paths})
        return self.sent[key]

    def _send(self, own: dict[str, Path]) -> SharedFiles:
        key = _digest(*(f"{name} {files.sha256(path)}" for name, path in sorted(own.items())))
        if key not in self.sent:
            self.sent[key] = SharedFiles.send(key, own)
        return self.sent[key]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _link(source: str, copy: str) -> None:
    Path(copy).hardlink_to(source)
