"""LiteRT on a phone's or a board's CPU, where XNNPACK runs both the integer and the float layers."""

from dataclasses import replace

from octavo.targets.base import NEUTRAL_REWRITES, ORT_KERNELS, Target
from octavo.targets.cpus import Cpu
from octavo.targets.formats import INT8, SYMMETRIC_INT8

# Nanoseconds on one core of an AMD EPYC with AVX-512 VNNI, from chains of single operators on LiteRT 2.4. The keys are
# those of `quantizer/network/costs.py`. XNNPACK has one layout, and one kernel for all dense layers. Its depthwise
# layers, sums and products are no faster in integers.
_NANOSECONDS = {
    "node": 50,
    "convert": 0.12,
    "float.dense.macs": 0.0098,
    "float.dense.outputs": 0.01,
    "float.dense.weights": 0.11,
    "float.loads": 0,
    "float.stem.macs": 0.0098,
    "float.stem.outputs": 0.01,
    "float.depthwise.macs": 0.04,
    "float.depthwise.edges": 0,
    "float.depthwise.outputs": 0,
    "float.grouped.macs": 0.04,
    "float.add": 0.08,
    "float.mul": 0.1,
    "float.sigmoid": 0.26,
    "float.hard": 0.07,
    "float.pool": 0.3,
    "float.copy": 0.1,
    "int.dense.weights": 0.015,
    "int.generic.macs": 0.0023,
    "int.generic.outputs": 0.11,
    "int.generic.rows": 0.3,
    "int.depthwise.macs": 0.042,
    "int.depthwise.outputs": 0.06,
    "int.depthwise.rows": 0.7,
    "int.matrix.macs": 0.0023,
    "int.matrix.outputs": 0.45,
    "int.add": 0.14,
    "int.mul": 0.2,
    "int.broadcast.rows": 4,
    "int.table": 0.03,
    "int.pool": 0.1,
    "int.average": 0.1,
    "int.copy": 0.03,
    "int.transpose": 0.1,
}
XNNPACK = Cpu(32, _NANOSECONDS, depthwise_multiple=1, reshapes=False)

LITERT = Target(
    "litert",
    (*NEUTRAL_REWRITES, "fold_focus", "cascade_max_pools", "expand_multipliers", "split_large_windows"),
    XNNPACK,
    backend="litert",
    suffix=".tflite",
    activations=(INT8,),
    weights=(SYMMETRIC_INT8,),
    plans_unsigned=True,
    always_per_channel=True,
    scales=replace(ORT_KERNELS, alike_in_concat=True, converts_by_channel=False),
    exact_sums=True,
    runtime="litert",
    checked_by=("xnnpack",),
)
