"""LiteRT on a phone's or a board's CPU, where XNNPACK runs both the integer and the float layers."""

from dataclasses import replace

from octavo.targets.base import NEUTRAL_REWRITES, ORT_KERNELS, Target
from octavo.targets.cpus import Cpu
from octavo.targets.formats import INT8, SYMMETRIC_INT8

# Nanoseconds on one core of an AMD EPYC with AVX-512 VNNI, from chains of single operators on LiteRT 2.4. The keys are
# those of `quantizer/network/costs.py`. XNNPACK has one layout, and one kernel for all dense layers. Its depthwise
# layers, sums and products are hardly faster in integers, but a swish with one scale is nearly free.
_NANOSECONDS = {
    "node": 200,
    "convert": 0.18,
    "float.dense.macs": 0.0105,
    "float.dense.outputs": 0.01,
    "float.dense.weights": 0.11,
    "float.loads": 0,
    "float.stem.macs": 0.011,
    "float.stem.outputs": 0.01,
    "float.depthwise.macs": 0.042,
    "float.depthwise.edges": 0,
    "float.depthwise.outputs": 0,
    "float.grouped.macs": 0.04,
    "float.add": 0.12,
    "float.mul": 0.13,
    "float.sigmoid": 0.42,
    "float.hard": 0.13,
    "float.pool": 0.3,
    "float.copy": 0.1,
    "int.dense.weights": 0.015,
    "int.generic.macs": 0.0023,
    "int.generic.outputs": 0.12,
    "int.generic.rows": 0.3,
    "int.depthwise.macs": 0.036,
    "int.depthwise.outputs": 0.02,
    "int.depthwise.rows": 0,
    "int.matrix.macs": 0.0032,
    "int.matrix.outputs": 0.45,
    "int.matrix.rows": 37,
    "int.add": 0.11,
    "int.mul": 0.21,
    "int.broadcast.rows": 4,
    "int.table": 0.03,
    "int.pool": 0.1,
    "int.average": 0.1,
    "int.copy": 0.03,
    "int.transpose": 0.1,
}
# These costs are only a rough guide to a phone's, so placement leans towards accuracy.
XNNPACK = Cpu(
    32,
    _NANOSECONDS,
    depthwise_multiple=32,
    reshapes=False,
    tables_swish=True,
    slack=1.15,
    error_weight=3,
    error_power=0.14,
    most_error=0.005,
)

LITERT = Target(
    "litert",
    (*NEUTRAL_REWRITES, "fold_focus", "cascade_max_pools", "expand_multipliers", "split_large_windows", "fold_splits"),
    XNNPACK,
    backend="litert",
    suffix=".tflite",
    activations=(INT8,),
    weights=(SYMMETRIC_INT8,),
    plans_unsigned=True,
    always_per_channel=True,
    scales=replace(ORT_KERNELS, one_zero_in_sum=False, alike_in_concat=True, converts_by_channel=False),
    rounds_heads=True,
    twins_channels=True,
    exact_sums=True,
    runtime="litert",
    checked_by=("xnnpack",),
)
