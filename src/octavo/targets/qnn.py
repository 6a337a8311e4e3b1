"""Qualcomm's HTP, through ONNX Runtime's QNN provider. It takes 16-bit activations beside 8-bit ones."""

from dataclasses import replace

from octavo.targets.accelerator import ACCELERATOR
from octavo.targets.formats import SYMMETRIC_INT8, UINT8, UINT16

QNN = replace(
    ACCELERATOR,
    name="qnn",
    rewrites=(*ACCELERATOR.rewrites, "fold_focus"),
    activations=(UINT8,),
    weights=(SYMMETRIC_INT8,),
    wide_activations=(UINT16,),
    wide_by_default=True,
    narrow_weights=None,
    clips_by_rounding=True,  # HTP takes a layer with such a Clip for float, and gets a 16-bit Clip of its own wrong
    multiplier_bits=11,  # those of a float16
    checked_by=("htp",),
)
