"""The machine's fingerprint: timings depend on all of it, and int8 scores on the CPU's class."""

import platform
from functools import cache

from octavo.config.spec import Frozen
from octavo.core.parallel import cores
from octavo.runtimes.remote.worker import describe_cpu

VNNI = "x86-vnni"


class Machine(Frozen):
    """`cpu_class` names the integer kernels that ONNX Runtime picks: x86-vnni, x86-avx512, x86-avx2, arm-dotprod…"""

    cpu: str
    cpu_class: str
    cores: int
    system: str
    host: str | None = None  # as ssh knows it, where it is not the machine that ran Octavo

    @property
    def saturates(self) -> bool:
        """Whether its fast integer kernels add pairs of products in 16 bits, where they can saturate."""
        return self.cpu_class.startswith("x86") and self.cpu_class != VNNI

    def __str__(self) -> str:
        facts = f"{self.cpu} ({self.cpu_class}, {self.cores} {'core' if self.cores == 1 else 'cores'}, {self.system})"
        return f"{self.host}: {facts}" if self.host else facts


def classify(architecture: str, features: set[str]) -> str:
    if architecture in ("x86_64", "amd64"):
        if features & {"avx512vnni", "avxvnni"}:
            return VNNI
        return "x86-avx512" if "avx512bw" in features else "x86-avx2" if "avx2" in features else "x86"
    if architecture in ("aarch64", "arm64"):
        return "arm-dotprod" if "asimddp" in features else "arm"
    return architecture


def _plain(flags: list[str]) -> list[str]:
    return sorted(flag.lower().replace("_", "") for flag in flags)


@cache
def features() -> list[str]:
    """This CPU's feature flags, in lower case and without underscores."""
    return _plain(describe_cpu()[1])


def described(
    cpu: str, flags: list[str], architecture: str, cores: int, system: str, host: str | None = None
) -> Machine:
    cpu_class = classify(architecture.lower(), set(_plain(flags)))
    return Machine(cpu=cpu or architecture, cpu_class=cpu_class, cores=cores, system=system, host=host)


@cache
def fingerprint() -> Machine:
    return described(*describe_cpu(), platform.machine(), cores(), platform.system())
