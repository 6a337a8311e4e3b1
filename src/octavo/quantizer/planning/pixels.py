"""For `quant.input: uint8`: the first convolution, where it can read the pixels as its own integers.

Normalising is a scale and a shift for each channel, which is just what a quantized tensor has. So the pixels *are* the
layer's input in integers, with no rounding and no conversion.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from octavo.config.spec import Preprocess
from octavo.graph.exact.affine import AFFINE, affine_terms
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import attribute
from octavo.graph.exact.trace import dims, fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST
from octavo.quantizer.network.quantized import PixelStem, QuantParams
from octavo.quantizer.network.steps import Kind, Step
from octavo.targets.formats import UINT8


def find_pixel_stem(graph: ir.Graph, candidates: Collection[Step], preprocess: Preprocess) -> PixelStem | None:
    """None unless one plain convolution of three channels reads the image, perhaps after more normalising."""
    value, before = graph.inputs[0], list[ir.Node]()
    scales = np.ones(3) / (preprocess.divide * np.array(preprocess.std)) if preprocess.channels != "gray" else None
    if scales is None or len(graph.inputs) > 1:
        return None
    shifts = -np.array(preprocess.mean) * preprocess.divide * scales
    while len(readers := [user for user in value.consumers() if before or user.op_type != "Shape"]) == 1:
        node = readers[0]
        if node.op_type in AFFINE and dims(value)[1] == 3 and (terms := affine_terms(node)):
            scales, shifts = scales * terms[0], shifts * terms[0] + terms[1]
        elif node.op_type != "Transpose" or list(attribute(node, "perm", ())) != TO_CHANNELS_FIRST or before:
            break
        value = node.outputs[0]
        before.append(node)
    step = next((step for step in candidates if step.kind is Kind.LAYER_TO_INTEGERS and readers == [step.node]), None)
    conv = step and Conv.of(step.node)
    if any(node.outputs[0].is_graph_output() for node in before) or graph.inputs[0].is_graph_output():
        return None
    if not conv or not conv.dense or conv.weight.shape[1] != 3 or conv.window.dilations != (1, 1):
        return None
    zeros = -shifts / scales
    if (
        (conv.pads_vary and fixed_shape(value) is None)
        or scales.min() <= 0
        or zeros.min() < 0
        or zeros.max() > UINT8.top
    ):
        return None
    return PixelStem(conv.node, tuple(before), QuantParams(UINT8, scales, zeros), preprocess.channels == "bgr")
