"""What a recipe means for the graph that is written."""

from dataclasses import dataclass
from typing import Self

from octavo.config.spec import Quant
from octavo.targets.cpus import AVX2, VNNI, Cpu


@dataclass(frozen=True)
class Style:
    per_channel: bool
    calibration: str
    accelerator: bool
    plain: bool  # QDQ pairs around float operators, rather than QLinearConv and bare uint8 moves
    signed: bool  # int8 activations; grids are kept as uint8 and shifted as they are written
    symmetric: bool
    unsigned_weights: bool
    paired: bool  # whether dense layers keep the pair constraint
    dynamic: bool
    cpu: Cpu

    @classmethod
    def of(cls, quant: Quant) -> Self:
        accelerator, signed = quant.target == "accelerator", quant.activations == "int8"
        return cls(
            per_channel=quant.per_channel,
            calibration=quant.calibration,
            accelerator=accelerator,
            # ONNX Runtime's x86 kernels want uint8, to which it converts int8 only where it finds QDQ pairs.
            plain=quant.mode == "static" and (accelerator or signed),
            signed=signed,
            symmetric=accelerator and signed,
            unsigned_weights=quant.weights == "uint8",
            paired=quant.target == "portable" and quant.weights == "int8",
            dynamic=quant.mode == "dynamic",
            cpu=VNNI if quant.target == "x86-vnni" else AVX2,
        )
