"""LiteRT Micro, Ethos-U, Coral and other NPUs that take a `.tflite` file with nothing but integers."""

from dataclasses import replace

from octavo.targets.accelerator import ACCELERATOR
from octavo.targets.formats import INT8, SYMMETRIC_INT8

MICRO = replace(
    ACCELERATOR,
    name="micro",
    rewrites=(*ACCELERATOR.rewrites, "fold_focus"),  # an NPU has no strided slices
    backend="litert",
    suffix=".tflite",
    activations=(INT8,),
    weights=(SYMMETRIC_INT8,),
    wide_activations=(),
    narrow_weights=None,
    plans_unsigned=True,
    always_per_channel=True,
    runtime="litert",
    checked_by=("tflite-micro", "vela"),
)
