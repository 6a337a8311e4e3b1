"""Turning each point's plan into work. A step with the same order and inputs as an earlier one is done once."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline import code, step
from octavo.pipeline.orders import Order
from octavo.pipeline.stages.plan import steps
from octavo.pipeline.workspace import Workspace
from octavo.sweep.cluster import parcels
from octavo.sweep.cluster.parcels import Parcel
from octavo.sweep.cluster.worker import MANIFEST, Errand, Output, carry_out

# What each stage reads, as dvc.yaml declares it: the outputs of earlier steps, and one set of images.
READS = {
    "data": ((), None),
    "train": ((), "train"),
    "fetch": (("train",), None),
    "export": (("fetch",), None),
    "calibrate": (("export",), "calibration"),
    "quantize": (("export", "calibrate"), "calibration"),
    "evaluate": (("export", "quantize"), "evaluation"),
    "benchmark": (("export", "quantize"), None),
}
ON_WORKERS = ("calibrate", "quantize", "evaluate")


@dataclass
class Dispatcher:
    """`made` holds the folder of each step that is done, and `away` the object of each one on the cluster, by key."""

    made: dict[str, Path] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    away: dict[str, Any] = field(default_factory=dict)
    sent: dict[str, Parcel] = field(default_factory=dict)

    def start(self, workspace: Workspace, model: str, runtimes: tuple[str, ...]) -> dict[str, str]:
        """Prepares the float model here, hands the heavy steps to the cluster, and gives every step's key."""
        keys: dict[str, str] = {}
        for name in steps(runtimes):
            stage = name.partition("-")[0]
            earlier, purpose = READS[stage]
            manifest = workspace.output(model, "data") / f"{purpose}.json"
            hashes = [files.sha256(path) for path in (workspace.order(model, name), *([manifest] if purpose else []))]
            key = keys[name] = _digest(model, name, *hashes, *(keys[given] for given in earlier))
            if stage in ON_WORKERS and key not in self.away:
                inputs = [self._output(workspace, model, given, keys[given]) for given in earlier]
                self.away[key] = carry_out.remote(self._errand(workspace, model, name, manifest), *inputs)
            elif stage not in (*ON_WORKERS, "benchmark"):
                self.bring(workspace, model, name, key)
        return keys

    def bring(self, workspace: Workspace, model: str, name: str, key: str) -> None:
        """Puts a step's output in the workspace: from another point's, or else by running the step here."""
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
        if key not in self.away:
            self.away[key] = ray.put(Output(name, parcels.read(workspace.output(model, name))))
        return self.away[key]

    def _errand(self, workspace: Workspace, model: str, name: str, manifest: Path) -> Errand:
        order = Order.load(workspace.order(model, name))
        here = step.Step(workspace, model, "", order, manifest.parent)
        if (images := files.sha256(manifest)) not in self.sent:
            dataset = here.images("evaluation" if manifest.stem == "evaluation" else "calibration")
            paths = {str(sample.sha256): dataset.path(sample) for sample in dataset.samples}
            self.sent[images] = Parcel.send(images, {MANIFEST: manifest, **paths})
        # The order's data source may hold credentials, and a worker has no use for it.
        sendable = order.model_copy(update={"data": None})
        return Errand(model, name, sendable, self.sent[images], self._decoder(here.spec().decode, workspace.root))

    def _decoder(self, reference: str | None, root: Path) -> Parcel | None:
        """The files of a `file.py:function` or `module:function` that lie in the project."""
        if not reference or ":" not in reference:
            return None
        found = (path.resolve() for path in code.users_files(reference, (root,))[0])
        own = {p.relative_to(root.resolve()).as_posix(): p for p in found if p.is_relative_to(root.resolve())}
        key = _digest(*(f"{name} {files.sha256(path)}" for name, path in sorted(own.items())))
        if key not in self.sent:
            self.sent[key] = Parcel.send(key, own)
        return self.sent[key]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _link(source: str, copy: str) -> None:
    Path(copy).hardlink_to(source)
