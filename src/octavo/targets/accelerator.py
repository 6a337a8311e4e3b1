"""A vendor's compiler for an NPU or a DSP, which wants every layer in integers and in the plain form."""

from octavo.targets.base import NEUTRAL_REWRITES, Target

ACCELERATOR = Target(
    "accelerator",
    NEUTRAL_REWRITES,
    cpu=None,
    qdq=True,
    compiled=True,
    exact_sums=True,
    cpu_classes=(),
    integer_only=True,
)
