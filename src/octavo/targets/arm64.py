"""ONNX Runtime on 64-bit Arm, whose kernels want int8 activations and never saturate."""

from octavo.targets.base import CPU_REWRITES, QDQ_ON_A_CPU, Target
from octavo.targets.cpus import ARM
from octavo.targets.formats import INT8, SYMMETRIC_INT4, SYMMETRIC_INT8

# In QDQ, ONNX Runtime keeps int8 on Arm and turns it into uint8 on x86, so the file can be scored anywhere.
ARM64 = Target(
    "arm64",
    CPU_REWRITES,
    ARM,
    activations=(INT8,),
    weights=(SYMMETRIC_INT8,),
    narrow_weights=SYMMETRIC_INT4,
    scales=QDQ_ON_A_CPU,
    exact_sums=True,
    cpu_classes=("arm", "arm-dotprod"),
    foreign_elsewhere=True,
    takes_machine_file=True,
)
