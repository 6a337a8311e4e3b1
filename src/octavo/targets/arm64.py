"""ONNX Runtime on 64-bit Arm, whose kernels want int8 activations and never saturate."""

from octavo.targets.base import CPU_REWRITES, Target
from octavo.targets.cpus import ARM

# In QDQ, ONNX Runtime keeps int8 on Arm and turns it into uint8 on x86, so the file can be scored anywhere.
ARM64 = Target(
    "arm64",
    CPU_REWRITES,
    ARM,
    qdq=True,
    fixed={"activations": "int8", "weights": "int8"},
    exact_sums=True,
    cpu_classes=("arm", "arm-dotprod"),
    foreign_elsewhere=True,
    takes_machine_file=True,
)
