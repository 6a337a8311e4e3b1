"""ONNX Runtime on x86 with VNNI, whose 32-bit sums allow weights of the full range."""

from octavo.targets.base import CPU_REWRITES, ORT_KERNELS, Target
from octavo.targets.cpus import VNNI
from octavo.targets.formats import SYMMETRIC_INT4

X86_VNNI = Target(
    "x86-vnni",
    CPU_REWRITES,
    VNNI,
    backend="ort",
    narrow_weights=SYMMETRIC_INT4,
    scales=ORT_KERNELS,
    reads_pixels=True,
    exact_sums=True,
    cpu_classes=("x86-vnni",),
    takes_machine_file=True,
)
