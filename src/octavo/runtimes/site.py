"""Where models are timed: on this machine, or on a host."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from octavo import runtimes
from octavo.runtimes.base import Runner
from octavo.runtimes.machine import Machine, fingerprint
from octavo.runtimes.remote.host import Host


@dataclass(frozen=True)
class Site:
    """One runtime on one machine. `load` takes a file, a device and a number of threads."""

    machine: Machine
    devices: Collection[str]
    version: str
    load: Callable[[Path, str | None, int], Runner]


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
