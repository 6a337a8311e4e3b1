"""TensorRT's explicit quantization: symmetric int8 pairs, placed where its fusions expect them."""

from octavo.targets.base import NEUTRAL_REWRITES, Target

TENSORRT = Target(
    "tensorrt",
    NEUTRAL_REWRITES,
    cpu=None,
    qdq=True,
    compiled=True,
    fuses_activations=True,
    dequantizes_weights=True,
    fixed={"activations": "int8", "weights": "int8", "per_channel": True},
    exact_sums=True,
    device="Tensorrt",
    cpu_classes=(),
)
