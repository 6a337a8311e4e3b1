"""Writes the layers with weights: on integer kernels, or in float from 8-bit weights."""

from typing import Any

import numpy as np
import onnx

from octavo.graph.exact.edit import Array, operand
from octavo.graph.exact.trace import dims, fixed_shape
from octavo.graph.exact.transposes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from octavo.quantizer.emit.lowering import clamp, requantize
from octavo.quantizer.emit.writer import Operand, Writer
from octavo.quantizer.network.costs import rewrite_pays
from octavo.quantizer.network.layers import WeightLayer
from octavo.quantizer.network.quantized import Rounded
from octavo.quantizer.network.steps import Kind, Step

CACHE_BYTES = 1 << 20  # about a core's second-level cache
OUTPUTS_AT_ONCE = 64  # in the widest integer kernel


def write_integer_layer(writer: Writer, step: Step, rounded: Rounded) -> None:
    layer, scheme = _layer(step), writer.scheme
    if step.kind is Kind.LAYER_TO_INTEGERS and scheme.target.backend == "ort":
        _integer_conv(writer, step, rounded)
    elif step.kind is Kind.LAYER_TO_INTEGERS:
        requantize(writer, step, _in_qdq(writer, layer, rounded, writer.dequantized(layer.source)))
    elif scheme.target.backend == "qdq":
        _end_in_float(writer, step, _in_qdq(writer, layer, rounded, writer.dequantized(layer.source)))
    else:
        _end_in_float(writer, step, _integer_product(writer, layer, rounded))


def write_float_layer(writer: Writer, step: Step, rounded: Rounded) -> None:
    layer = _layer(step)
    integers = layer.kernel(rounded.integers) if layer.window else rounded.integers[0].T
    scales = rounded.scales.reshape(-1, 1, 1, 1) if layer.window else rounded.scales
    weight = _stored(writer, integers, scales)
    _end_in_float(writer, step, _apply(writer, layer, writer.as_float(layer.source), weight, rounded.bias.astype("f4")))


def _stored(writer: Writer, integers: Array, scales: Array) -> str:
    """Cast and Mul, which a runtime folds as it loads the file; DequantizeLinear would run with every image."""
    if writer.scheme.target.dequantizes_weights:
        axis = 0 if integers.ndim > 2 else 1
        return writer.add(
            "DequantizeLinear", _weights(writer, integers), *_parameters(writer, scales.ravel()), axis=axis
        )
    weight = writer.add("Cast", _weights(writer, integers), to=onnx.TensorProto.FLOAT)
    if not writer.scheme.weights.signed:
        weight = writer.add("Sub", weight, np.array(128, np.float32))
    return writer.add("Mul", weight, _as_stored(writer, scales))


def _layer(step: Step) -> WeightLayer:
    assert step.layer is not None
    return step.layer


def _weights(writer: Writer, integers: Array) -> Array:
    content = (integers.astype(np.int16) + 128).astype(np.uint8) if not writer.scheme.weights.signed else integers
    return np.asarray(content, order="C")


def _as_stored(writer: Writer, scales: Array) -> Array:
    return np.asarray(scales if writer.scheme.per_channel else scales.flat[0], np.float32)


def _parameters(writer: Writer, scales: Array) -> tuple[Array, Array]:
    scales = _as_stored(writer, scales)
    return scales, _weights(writer, np.zeros(scales.shape, np.int8))


def _integer_bias(rounded: Rounded, input_scale: float) -> Array:
    return np.asarray(np.rint(rounded.bias / (rounded.scales * input_scale)), np.int32)


def _attributes(layer: WeightLayer) -> dict[str, Any]:
    """A convolution's, less those at their defaults."""
    found = {name: item.value for name, item in layer.nodes[0].attributes.items()}
    defaults = {"group": 1, "auto_pad": "NOTSET", "dilations": (1, 1), "strides": (1, 1), "pads": (0, 0, 0, 0)}
    return {k: v for k, v in found.items() if (v if isinstance(v, int | str) else tuple(v)) != defaults.get(k)}


def _apply(writer: Writer, layer: WeightLayer, source: str, weight: str, bias: Operand) -> str:
    name = layer.nodes[0].name
    if layer.window:
        return writer.add("Conv", source, weight, bias, name=name, **_attributes(layer))
    if len(dims(layer.source)) == 2:
        return writer.add("Gemm", source, weight, bias, name=name)
    return writer.add("Add", writer.add("MatMul", source, weight, name=name), bias)


def _end_in_float(writer: Writer, step: Step, result: str) -> None:
    """Makes `result` the step's float output, through its activation if it has one."""
    if step.unbounded_output is step.output:
        assert writer.nodes[-1].output[0] == result
        writer.nodes[-1].output[0] = str(step.output.name)
    else:
        writer.copy(step.nodes[-1], {operand(step.nodes[-1]): result})
    writer.floats.add(step.output)


def qlinear_conv(writer: Writer, step: Step, source: str, rounded: Rounded, name: str, **attributes: Any) -> str:
    """One node, with the step's own scales. Here `rounded.integers` is a Conv's weight."""
    before, after = writer.qparams[_layer(step).source], writer.qparams[step.output]
    return writer.add(
        "QLinearConv",
        source,
        *writer.parameters(before),
        _weights(writer, rounded.integers),
        *_parameters(writer, rounded.scales),
        *writer.parameters(after),
        _integer_bias(rounded, before.scale),
        name=name,
        **attributes,
    )


def _integer_conv(writer: Writer, step: Step, rounded: Rounded) -> None:
    layer = _layer(step)
    kernel, scales, bias = layer.kernel(rounded.integers), rounded.scales, rounded.bias
    outputs, dense = len(kernel), len(layer.matrix) == 1
    # Where the readers fix the channels, the last one is repeated up to the fast kernel's multiple, and cut off again.
    cpu = writer.scheme.cpu
    spare = (
        cpu.direct_outputs(outputs) - outputs
        if cpu and dense and kernel.shape[1] % 4 == 0 and rewrite_pays(step, cpu)
        else 0
    )
    if spare:
        kernel, scales, bias = (x.take(range(outputs + spare), 0, mode="clip") for x in (kernel, scales, bias))
    parts = [
        qlinear_conv(
            writer,
            step,
            writer.as_integers(layer.source),
            Rounded(rounded.format, kernel[rows], scales[rows], bias[rows]),
            f"{step.node.name}/from{rows.start}" if rows.start else str(step.node.name),
            **_attributes(layer),
        )
        for rows in _cache_sized(layer)
    ]
    result = writer.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    writer.integers[step.output] = writer.add("Slice", result, *np.array([[0], [outputs], [1]])) if spare else result
    clamp(writer, step)


def _cache_sized(layer: WeightLayer) -> list[slice]:
    """The kernel reads all its weights again for each run of pixels, so a large layer is parted by its outputs."""
    groups, rows, columns = layer.matrix.shape
    if groups > 1 or rows * columns <= CACHE_BYTES or layer.positions == 1 or rows % 16:
        return [slice(0, None)]
    each = max(CACHE_BYTES * 2 // 3 // columns // OUTPUTS_AT_ONCE, 1) * OUTPUTS_AT_ONCE
    return [slice(first, first + each) for first in range(0, rows, each)]


def _dequantized_weights(
    writer: Writer, layer: WeightLayer, rounded: Rounded, integers: Array, axis: int
) -> tuple[str, Operand]:
    scale = writer.qparams[layer.source].scale
    weight = writer.add("DequantizeLinear", _weights(writer, integers), *_parameters(writer, rounded.scales), axis=axis)
    if writer.scheme.target.dequantizes_weights:
        return weight, rounded.bias.astype(np.float32)
    bias_scales = np.asarray(_as_stored(writer, rounded.scales) * np.float32(scale))
    return weight, writer.add("DequantizeLinear", _integer_bias(rounded, scale), bias_scales, axis=0)


def _in_qdq(writer: Writer, layer: WeightLayer, rounded: Rounded, source: str) -> str:
    """The float operator on dequantized inputs and weights, which a runtime fuses into its integer kernel."""
    integers, axis = (layer.kernel(rounded.integers), 0) if layer.window else (rounded.integers[0].T, 1)
    return _apply(writer, layer, source, *_dequantized_weights(writer, layer, rounded, integers, axis))


def _integer_product(writer: Writer, layer: WeightLayer, rounded: Rounded) -> str:
    """Integers in and float out, which ONNX Runtime has for matrix products but not for convolutions."""
    matrix, name, sizes = rounded.integers[0].T, layer.nodes[0].name, fixed_shape(layer.result)
    source = writer.as_float(layer.source) if writer.scheme.dynamic else writer.as_integers(layer.source)
    if layer.window:
        source = writer.add("Transpose", source, perm=TO_CHANNELS_LAST)
        sizes = sizes and tuple(sizes[axis] for axis in TO_CHANNELS_LAST)
    if sizes and len(sizes) > 2 and layer.positions > 1 and not writer.scheme.dynamic:
        # As a Gemm over all positions it becomes QGemm, which adds the bias and scales in the same pass.
        rows = writer.add("Reshape", source, np.array([-1, len(matrix)]))
        rows = writer.add("DequantizeLinear", rows, *writer.parameters(writer.qparams[layer.source]))
        result = writer.add("Gemm", rows, *_dequantized_weights(writer, layer, rounded, matrix, 1), name=name)
        result = writer.add("Reshape", result, np.array(sizes))
    else:
        scales: Operand
        zero: Operand
        if writer.scheme.dynamic:
            source = writer.add("DynamicQuantizeLinear", source)
            writer.nodes[-1].output.extend([scale := f"{source}.scale", zero := f"{source}.zero"])
            scales = writer.add("Mul", scale, _as_stored(writer, rounded.scales))
        else:
            params = writer.qparams[layer.source]
            scales, zero = _as_stored(writer, rounded.scales * params.scale), writer.level(params.zero)
        weight_zero = _weights(writer, np.zeros((), np.int8))
        sums = writer.add("MatMulInteger", source, _weights(writer, matrix), zero, weight_zero, name=name)
        result = writer.add("Mul", writer.add("Cast", sums, to=onnx.TensorProto.FLOAT), scales)
        result = writer.add("Add", result, rounded.bias.astype(np.float32))
    return writer.add("Transpose", result, perm=TO_CHANNELS_FIRST) if layer.window else result
