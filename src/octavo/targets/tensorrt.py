"""TensorRT's explicit quantization: symmetric int8 pairs, placed where its fusions expect them."""

from octavo.targets.base import NEUTRAL_REWRITES, ScaleRules, Target
from octavo.targets.formats import SYMMETRIC_INT8

TENSORRT = Target(
    "tensorrt",
    NEUTRAL_REWRITES,
    cpu=None,
    activations=(SYMMETRIC_INT8,),
    weights=(SYMMETRIC_INT8,),
    always_per_channel=True,
    scales=ScaleRules(multiplies_from_float=True),
    compiled=True,
    fuses_activations=True,
    fuses_sums=True,
    dequantizes_weights=True,
    exact_sums=True,
    device="Tensorrt",
    cpu_classes=(),
)
