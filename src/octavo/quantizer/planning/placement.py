"""What planning decides before any scale is chosen."""

from dataclasses import dataclass

import onnx_ir as ir

from octavo.quantizer.network.steps import Step


@dataclass(frozen=True)
class Placement:
    """Steps that are neither `integer` nor `float32_weights` run in float, from rounded weights if they have any."""

    integer: frozenset[Step] = frozenset()
    channelwise: frozenset[Step] = frozenset()  # integer swishes that keep a scale for each channel
    wide: frozenset[Step] = frozenset()  # integer steps that read and write 16 bits
    float32_weights: frozenset[Step] = frozenset()  # these keep their float32 weights
    # Tensors that are converted to or from float, and for speed get one zero point, or one scale as well.
    one_zero: frozenset[ir.Value] = frozenset()
    uniform: frozenset[ir.Value] = frozenset()
    row_rounded: frozenset[Step] = frozenset()  # float layers that round each row of their input, and multiply integers
