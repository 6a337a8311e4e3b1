"""A vendor's compiler for an NPU or a DSP, which wants every layer in integers and in the plain form."""

from octavo.targets.base import NEUTRAL_REWRITES, Target
from octavo.targets.formats import SYMMETRIC_INT4, SYMMETRIC_INT8, UINT8

ACCELERATOR = Target(
    "accelerator",
    NEUTRAL_REWRITES,
    cpu=None,
    activations=(UINT8, SYMMETRIC_INT8),
    narrow_weights=SYMMETRIC_INT4,
    compiled=True,
    exact_sums=True,
    cpu_classes=(),
    integer_only=True,
)
