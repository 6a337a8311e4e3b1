"""One step on a worker: the pipeline's own stage, run on files that came through the object store."""

import logging
import os
from dataclasses import dataclass
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from octavo.config.reading import read_json
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset, Manifest, Sample
from octavo.pipeline import code
from octavo.pipeline.orders import Order
from octavo.pipeline.step import Step
from octavo.pipeline.workspace import Workspace
from octavo.runtimes.machine import fingerprint
from octavo.sources.cache import library_version
from octavo.sweep.cluster import parcels
from octavo.sweep.cluster.parcels import Contents, Parcel

MANIFEST = "manifest.json"
RETRIES = 5


@dataclass(frozen=True)
class Errand:
    """`images` holds a manifest, and each image under its hash. `decoder` holds the user's own code, if any."""

    model: str
    step: str
    order: Order
    images: Parcel
    decoder: Parcel | None


@dataclass(frozen=True)
class Output:
    """A step's output folder, or else the `error` that stopped it or a step before it."""

    step: str
    contents: Contents
    cpu_class: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None


class ByHash(Dataset):
    def path(self, sample: Sample) -> Path:
        return self.root / str(sample.sha256)


@dataclass(frozen=True)
class Away(Step):
    """A step whose images lie in a parcel, wherever the driver has them."""

    parcel: Parcel

    def images(self, purpose: str) -> Dataset:
        folder = self.parcel.open()
        manifest = read_json(Manifest, folder / MANIFEST)
        return ByHash(manifest.source, folder, manifest.listing, manifest.note)


@ray.remote(num_cpus=1, max_retries=RETRIES)
def carry_out(errand: Errand, *inputs: Output) -> Output:
    """Ray runs it again elsewhere if its worker is lost, and rebuilds any input that was lost too."""
    if failed := next((given for given in inputs if given.error), None):
        return Output(errand.step, {}, error=failed.error)
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # the task's share, to which `machine.cores` then keeps
    heard, log = BufferingHandler(1000), logging.getLogger("octavo")
    heard.setLevel(logging.WARNING)
    log.addHandler(heard)
    try:
        contents = _run(errand, inputs)
        warnings = tuple(record.getMessage() for record in heard.buffer)
        return Output(errand.step, contents, fingerprint().cpu_class, warnings)
    except OctavoError as error:
        return Output(errand.step, {}, error=str(error))
    finally:
        log.removeHandler(heard)


def _run(errand: Errand, inputs: tuple[Output, ...]) -> Contents:
    stage, _, runtime = errand.step.partition("-")
    module = f"octavo.pipeline.stages.{stage}"
    check_installation(module, errand.order)
    with TemporaryDirectory(prefix="octavo-step-") as scratch:
        workspace = Workspace(Path(scratch), errand.decoder.open() if errand.decoder else Path(scratch))
        for given in inputs:
            parcels.write(given.contents, workspace.output(errand.model, given.step))
        out = workspace.output(errand.model, errand.step)
        import_module(module).run(Away(workspace, errand.model, runtime, errand.order, out, errand.images))
        return parcels.read(out)


def check_installation(module: str, order: Order) -> None:
    """Other code or libraries would give other files than the driver's, under the same recipe."""
    installed = {name: library_version(name) for name in order.stamp["libraries"]}
    differences = [
        f"{name} {installed[name] or 'missing'}, not {wanted}"
        for name, wanted in order.stamp["libraries"].items()
        if installed[name] != wanted
    ]
    if code.own(module) != order.stamp["code"]:
        differences.append("another revision of Octavo")
    if differences:
        raise OctavoError(f"a worker has {'; '.join(differences)}. Install on every node what the driver has.")
