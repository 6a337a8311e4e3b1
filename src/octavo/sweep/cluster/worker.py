"""One step on a worker: the pipeline's own stage, run on files that came through the object store."""

import hashlib
import logging
import os
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path

import ray

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.datasets import arrays
from octavo.datasets.dataset import Dataset, Mask, Record
from octavo.pipeline import dag
from octavo.pipeline.context import StageContext
from octavo.pipeline.planned import StageConfig
from octavo.pipeline.stamps import hash_code
from octavo.pipeline.workspace import Workspace
from octavo.runtimes.machine import fingerprint
from octavo.sources.cache import library_version
from octavo.sweep.cluster import transfer
from octavo.sweep.cluster.transfer import Contents, SharedFiles
from octavo.sweep.cluster.user_files import as_sent

MANIFEST = "manifest.json"
RETRIES = 5


@dataclass(frozen=True)
class RemoteStep:
    """For each set, `images` holds its manifest and its files. `user_files` is described in its module."""

    model: str
    step: str
    config: StageConfig
    images: dict[str, SharedFiles]
    user_files: SharedFiles


@dataclass(frozen=True)
class Output:
    """A step's output folder, or else the `error` that stopped it or a step before it."""

    step: str
    contents: Contents
    cpu_class: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None


def sent_name(sample: Record | Mask) -> str:
    """A plain name for the sample's file, whose own may lead out of the folder."""
    file = arrays.file_and_row(sample.name)[0]
    return hashlib.sha256(file.encode()).hexdigest() + Path(file).suffix


class SentDataset(Dataset):
    def path(self, sample: Record | Mask) -> Path:
        return self.root / sent_name(sample)


@dataclass(frozen=True)
class WorkerContext(StageContext):
    """Its images and the user's own files come through Ray, wherever the driver has them."""

    shared_images: dict[str, SharedFiles]

    def spec(self) -> Spec:
        return as_sent(super().spec(), self.workspace.root)

    def images(self, purpose: str) -> Dataset:
        return SentDataset.listed(self.shared_images[purpose].open() / MANIFEST)


@ray.remote(num_cpus=1, max_retries=RETRIES)
def run_step(remote: RemoteStep, *inputs: Output) -> Output:
    """Ray runs it again elsewhere if its worker is lost, and rebuilds any input that was lost too."""
    if failed := next((given for given in inputs if given.error), None):
        return Output(remote.step, {}, error=failed.error)
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # the task's share, to which `parallel.cores` then keeps
    heard, log = BufferingHandler(1000), logging.getLogger("octavo")
    heard.setLevel(logging.WARNING)
    log.addHandler(heard)
    try:
        contents = _run(remote, inputs)
        warnings = tuple(record.getMessage() for record in heard.buffer)
        return Output(remote.step, contents, fingerprint().cpu_class, warnings)
    except OctavoError as error:
        return Output(remote.step, {}, error=str(error))
    finally:
        log.removeHandler(heard)


def _run(remote: RemoteStep, inputs: tuple[Output, ...]) -> Contents:
    stage, runtime = dag.stage_of(remote.step), dag.runtime_of(remote.step)
    check_installation(stage.name, remote.config)
    with scratch_folder() as scratch:
        workspace = Workspace(scratch, remote.user_files.open())
        for given in inputs:
            transfer.write(given.contents, workspace.output(remote.model, given.step))
        out = workspace.output(remote.model, remote.step)
        stage.run(WorkerContext(workspace, remote.model, runtime, remote.config, out, remote.images))
        return transfer.read(out)


def check_installation(stage: str, config: StageConfig) -> None:
    """Other code or libraries would give other files than the driver's, under the same recipe."""
    installed = {name: library_version(name) for name in config.stamp["libraries"]}
    differences = [
        f"{name} {installed[name] or 'missing'}, not {wanted}"
        for name, wanted in config.stamp["libraries"].items()
        if installed[name] != wanted
    ]
    if hash_code(stage) != config.stamp["code"]:
        differences.append("another revision of Octavo")
    if differences:
        raise OctavoError(f"a worker has {'; '.join(differences)}. Install on every node what the driver has.")
