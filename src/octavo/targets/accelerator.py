"""A vendor's compiler for an NPU or a DSP, which wants every layer in integers and in the plain form."""

from octavo.targets.base import IN_INTEGERS, INTEGER_REWRITES, Target
from octavo.targets.formats import SYMMETRIC_INT4, SYMMETRIC_INT8, SYMMETRIC_INT16, UINT8, UINT16

ACCELERATOR = Target(
    "accelerator",
    INTEGER_REWRITES,
    cpu=None,
    activations=(UINT8, SYMMETRIC_INT8),
    narrow_weights=SYMMETRIC_INT4,
    wide_activations=(UINT16, SYMMETRIC_INT16),
    scales=IN_INTEGERS,
    compiled=True,
    exact_sums=True,
    cpu_classes=(),
    integer_only=True,
)
