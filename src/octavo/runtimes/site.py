"""Where models are timed: on this machine, or on a host."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from octavo import runtimes
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.runtimes.base import Runner
from octavo.runtimes.machine import Machine, fingerprint
from octavo.runtimes.remote.host import Host

log = logging.getLogger(__name__)

_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["" : 13]> relu (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }'


@dataclass(frozen=True)
class Site:
    """One runtime on one machine. `load` takes a file, a device and a number of threads."""

    machine: Machine
    devices: Collection[str]
    version: str
    load: Callable[[Path, str | None, int], Runner]

    def has_working(self, device: str) -> bool:
        """A build lists the providers that it was made for, whether or not their drivers and libraries are there."""
        if device.lower() not in self.devices:
            return False
        with scratch_folder() as folder:
            onnx.save(onnx.parser.parse_model(_SMALLEST_MODEL), path := folder / "relu.onnx")
            try:
                with self.load(path, device, 1) as runner:
                    runner.time({"x": np.ones((1, 4), np.float32)}, 1)
            except OctavoError as error:
                log.debug("%s", error)
                log.warning(
                    "%s is listed but doesn't work: install its driver and libraries. Timing on the CPU.", device
                )
                return False
        return True


@contextmanager
def open_site(runtime: str, host: str | None = None) -> Iterator[Site]:
    if host is not None:
        with Host(host, runtime) as far:
            yield Site(far.machine, far.devices, far.version, far.load)
        return

    def load(path: Path, device: str | None, threads: int) -> Runner:
        return runtimes.load(path, runtime, device=device, threads=threads, for_timing=True)

    found = runtimes.installed(runtime)
    yield Site(fingerprint(), found.devices(), version(found.libraries[0]), load)
