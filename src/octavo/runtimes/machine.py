"""The machine's fingerprint: timings depend on all of it, and int8 scores on the CPU's class."""

import platform
from functools import cache
from pathlib import Path

from octavo.config.spec import Frozen
from octavo.core.parallel import cores

VNNI = "x86-vnni"


class Machine(Frozen):
    """`cpu_class` names the integer kernels that ONNX Runtime picks: x86-vnni, x86-avx512, x86-avx2, arm-dotprod…"""

    cpu: str
    cpu_class: str
    cores: int
    system: str

    @property
    def saturates(self) -> bool:
        """Whether its fast integer kernels add pairs of products in 16 bits, where they can saturate."""
        return self.cpu_class.startswith("x86") and self.cpu_class != VNNI

    def __str__(self) -> str:
        return f"{self.cpu} ({self.cpu_class}, {self.cores} {'core' if self.cores == 1 else 'cores'}, {self.system})"


def classify(architecture: str, features: set[str]) -> str:
    if architecture in ("x86_64", "amd64"):
        if features & {"avx512vnni", "avxvnni"}:
            return VNNI
        return "x86-avx512" if "avx512bw" in features else "x86-avx2" if "avx2" in features else "x86"
    if architecture in ("aarch64", "arm64"):
        return "arm-dotprod" if "asimddp" in features else "arm"
    return architecture


def features() -> list[str]:
    """The CPU's feature flags, in lower case and without underscores."""
    return sorted(feature.lower().replace("_", "") for feature in _describe_cpu()[1])


@cache
def fingerprint() -> Machine:
    name, cpu_class = _describe_cpu()[0], classify(platform.machine().lower(), set(features()))
    return Machine(cpu=name or platform.machine(), cpu_class=cpu_class, cores=cores(), system=platform.system())


@cache
def _describe_cpu() -> tuple[str, list[str]]:
    if platform.system() != "Linux":
        from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

        return platform.processor(), [name for name, present in __cpu_features__.items() if present]
    # NumPy doesn't look for AVX-VNNI, which Linux lists.
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    return fields.get("model name", ""), fields.get("flags", fields.get("Features", "")).split()
