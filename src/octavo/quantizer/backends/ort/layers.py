"""Writes the layers with weights on ONNX Runtime's integer kernels."""

from typing import Any

import numpy as np
import onnx

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from octavo.quantizer.backends.onnx.layers import conv_attributes, dequantized_weights, stored_scales, weight_operands
from octavo.quantizer.backends.onnx.writer import Operand, Writer
from octavo.quantizer.network.costs import rewrite_pays
from octavo.quantizer.network.layers import WeightLayer
from octavo.quantizer.network.quantized import Rounded, stored_weights
from octavo.quantizer.network.steps import Step

CACHE_BYTES = 1 << 20  # about a core's second-level cache
OUTPUTS_AT_ONCE = 64  # in the widest integer kernel


def level(q: Any) -> Array:
    return np.asarray(q, np.uint8)


def qlinear_conv(writer: Writer, step: Step, source: str, rounded: Rounded, name: str, **attributes: Any) -> str:
    """One node, with the step's own scales. Here `rounded.integers` is a Conv's weight."""
    before, after = writer.params[step.operands[0]], writer.params[step.output]
    weights, bias = weight_operands(writer, rounded, rounded.integers), rounded.integer_bias(before.scale)
    operands = (source, *writer.parameters(before), *weights, *writer.parameters(after), bias)
    return writer.add("QLinearConv", *operands, name=name, **attributes)


def integer_conv(writer: Writer, step: Step, layer: WeightLayer, rounded: Rounded) -> str:
    kernel, scales, bias = layer.kernel(rounded.integers), rounded.scales, rounded.bias
    outputs, dense = len(kernel), len(layer.matrix) == 1
    # Where the readers fix the channels, the last one is repeated up to the fast kernel's multiple, and cut off again.
    cpu, spare = writer.scheme.cpu, 0
    if cpu and dense and kernel.shape[1] % 4 == 0 and rewrite_pays(step, cpu):
        spare = cpu.direct_outputs(outputs) - outputs
    if spare:
        kernel, scales, bias = (x.take(range(outputs + spare), 0, mode="clip") for x in (kernel, scales, bias))
    source, parts = writer.as_integers(layer.source), []
    for rows in _cache_sized(layer):
        name = f"{step.node.name}/from{rows.start}" if rows.start else str(step.node.name)
        part = Rounded(rounded.format, kernel[rows], scales[rows], bias[rows])
        parts.append(qlinear_conv(writer, step, source, part, name, **conv_attributes(layer)))
    result = writer.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    return writer.add("Slice", result, *np.array([[0], [outputs], [1]])) if spare else result


def _cache_sized(layer: WeightLayer) -> list[slice]:
    """The kernel reads all its weights again for each run of pixels, so a large layer is parted by its outputs."""
    groups, rows, columns = layer.matrix.shape
    if groups > 1 or rows * columns <= CACHE_BYTES or layer.positions == 1 or rows % 16:
        return [slice(0, None)]
    each = max(CACHE_BYTES * 2 // 3 // columns // OUTPUTS_AT_ONCE, 1) * OUTPUTS_AT_ONCE
    return [slice(first, first + each) for first in range(0, rows, each)]


def integer_product(writer: Writer, layer: WeightLayer, rounded: Rounded) -> str:
    """Integers in and float out, which ONNX Runtime has for matrix products but not for convolutions."""
    matrix, name, sizes = rounded.integers[0].T, layer.nodes[0].name, fixed_shape(layer.result)
    source = writer.as_float(layer.source) if writer.scheme.dynamic else writer.as_integers(layer.source)
    if layer.window:
        source = writer.add("Transpose", source, perm=TO_CHANNELS_LAST)
        sizes = sizes and tuple(sizes[axis] for axis in TO_CHANNELS_LAST)
    if sizes and len(sizes) > 2 and layer.positions > 1 and not writer.scheme.dynamic:
        # As a Gemm over all positions it becomes QGemm, which adds the bias and scales in the same pass.
        rows = writer.add("Reshape", source, np.array([-1, len(matrix)]))
        rows = writer.add("DequantizeLinear", rows, *writer.parameters(writer.params[layer.source]))
        result = writer.add("Gemm", rows, *dequantized_weights(writer, layer, rounded, matrix, 1), name=name)
        result = writer.add("Reshape", result, np.array(sizes))
    else:
        scales: Operand
        zero: Operand
        if writer.scheme.dynamic:
            source = writer.add("DynamicQuantizeLinear", source)
            writer.nodes[-1].output.extend([scale := f"{source}.scale", zero := f"{source}.zero"])
            scales = writer.add("Mul", scale, stored_scales(writer, rounded.scales))
        else:
            params = writer.params[layer.source]
            scales, zero = stored_scales(writer, rounded.scales * params.scale), level(params.zero)
        weights, weight_zero = (stored_weights(x, rounded.format) for x in (matrix, np.zeros(())))
        sums = writer.add("MatMulInteger", source, weights, zero, weight_zero, name=name)
        result = writer.add("Mul", writer.add("Cast", sums, to=onnx.TensorProto.FLOAT), scales)
        result = writer.add("Add", result, rounded.bias.astype(np.float32))
    return writer.add("Transpose", result, perm=TO_CHANNELS_FIRST) if layer.window else result
