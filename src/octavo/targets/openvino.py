"""OpenVINO's CPU plug-in. Its sums saturate without VNNI as ONNX Runtime's do, so it keeps the pair constraint."""

from octavo.targets.base import NEUTRAL_REWRITES, QDQ_ON_A_CPU, Target
from octavo.targets.cpus import OPENVINO_CPU
from octavo.targets.formats import SYMMETRIC_INT8, UINT8

OPENVINO = Target(
    "openvino",
    (*NEUTRAL_REWRITES, "fold_focus", "split_groups", "expand_multipliers", "fold_splits"),
    OPENVINO_CPU,
    activations=(UINT8,),
    weights=(SYMMETRIC_INT8,),
    scales=QDQ_ON_A_CPU,
    fuses_activations=True,
    follows_moves=True,
    clips_hard_gates=True,
    runtime="openvino",
)
