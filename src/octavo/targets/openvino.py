"""OpenVINO's CPU plug-in. Its sums saturate without VNNI as ONNX Runtime's do, so it keeps the pair constraint."""

from octavo.targets.base import NEUTRAL_REWRITES, Target
from octavo.targets.cpus import OPENVINO_CPU

OPENVINO = Target(
    "openvino",
    (*NEUTRAL_REWRITES, "fold_focus", "split_groups", "expand_multipliers"),
    OPENVINO_CPU,
    qdq=True,
    fuses_activations=True,
    clips_hard_gates=True,
    fixed={"activations": "uint8", "weights": "int8"},
    runtime="openvino",
)
