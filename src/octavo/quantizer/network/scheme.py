"""What a recipe and its target mean for the graph that is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from octavo.config.spec import Quant
from octavo.targets import Target, target_of
from octavo.targets.cpus import Cpu
from octavo.targets.machine_file import measured_cpu


@dataclass(frozen=True)
class Scheme:
    target: Target
    cpu: Cpu | None  # the target's, or the one that `quant.machine` measured
    per_channel: bool
    calibration: str  # the method that chooses each tensor's range
    static: bool  # activations have scales fixed by calibration
    dynamic: bool  # matrix products take their input's scale anew at each run
    qdq: bool  # QuantizeLinear and DequantizeLinear around float operators, rather than QLinearConv and uint8 moves
    signed: bool  # int8 activations; they are planned as uint8, and shifted by 128 as they are written
    symmetric: bool  # zero points of 0
    unsigned_weights: bool
    pair_constraint: bool  # no two neighbouring weights can overflow x86's 16-bit sums; see `fitting/rounding.py`

    @classmethod
    def of(cls, quant: Quant) -> Self:
        target = target_of(quant)
        quant = target.recipe(quant)
        signed = quant.activations == "int8"
        return cls(
            target=target,
            cpu=measured_cpu(Path(quant.machine), target) if quant.machine else target.cpu,
            per_channel=quant.per_channel,
            calibration=quant.calibration,
            static=quant.mode == "static",
            dynamic=quant.mode == "dynamic",
            # ONNX Runtime's x86 kernels want uint8, to which it converts int8 only where it finds QDQ pairs.
            qdq=quant.mode == "static" and (target.qdq or signed),
            signed=signed,
            symmetric=target.compiled and signed,
            unsigned_weights=quant.weights == "uint8",
            pair_constraint=not target.exact_sums and quant.weights == "int8",
        )
