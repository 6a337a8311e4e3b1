"""ONNX Runtime on any CPU, with the same answers on all of them."""

from octavo.targets.base import CPU_REWRITES, ORT_KERNELS, Target
from octavo.targets.cpus import AVX2
from octavo.targets.formats import SYMMETRIC_INT4

PORTABLE = Target(
    "portable",
    CPU_REWRITES,
    AVX2,
    backend="ort",
    narrow_weights=SYMMETRIC_INT4,
    scales=ORT_KERNELS,
    reads_pixels=True,
    takes_machine_file=True,
)
