"""The parts that layers with weights are written from."""

from typing import Any

import numpy as np

from octavo.graph.exact.edit import Array, operand
from octavo.graph.exact.trace import dims
from octavo.quantizer.backends.onnx.weights import float_weights
from octavo.quantizer.backends.onnx.writer import Operand, Writer
from octavo.quantizer.network.layers import WeightLayer
from octavo.quantizer.network.quantized import Rounded, stored_weights
from octavo.quantizer.network.steps import Step


def write_float_layer(writer: Writer, step: Step, layer: WeightLayer, rounded: Rounded) -> None:
    scales = stored_scales(writer, rounded.scales.reshape(-1, 1, 1, 1) if layer.window else rounded.scales)
    weight = float_weights(writer.add, writer.scheme, float_layout(layer, rounded)[0], scales)
    source = writer.as_float(layer.source)
    end_in_float(writer, step, apply_layer(writer, layer, source, weight, rounded.bias.astype(np.float32)))


def float_layout(layer: WeightLayer, rounded: Rounded) -> tuple[Array, int]:
    """The integers as a Conv or a MatMul takes its weights, and the axis of their outputs."""
    return (layer.kernel(rounded.integers), 0) if layer.window else (rounded.integers[0].T, 1)


def stored_scales(writer: Writer, scales: Array) -> Array:
    return np.asarray(scales if writer.scheme.per_channel else scales.flat[0], np.float32)


def weight_operands(writer: Writer, rounded: Rounded, integers: Array) -> tuple[Array, Array, Array]:
    """The integers, their scales and their zero points."""
    scales = stored_scales(writer, rounded.scales)
    return stored_weights(integers, rounded.format), scales, stored_weights(np.zeros_like(scales), rounded.format)


def conv_attributes(layer: WeightLayer) -> dict[str, Any]:
    """Without those at their defaults."""
    found = {name: item.value for name, item in layer.nodes[0].attributes.items()}
    defaults = {"group": 1, "auto_pad": "NOTSET", "dilations": (1, 1), "strides": (1, 1), "pads": (0, 0, 0, 0)}
    return {k: v for k, v in found.items() if (v if isinstance(v, int | str) else tuple(v)) != defaults.get(k)}


def dequantized_weights(
    writer: Writer, layer: WeightLayer, rounded: Rounded, integers: Array, axis: int
) -> tuple[str, Operand]:
    """The weights and the bias, in the form that a runtime fuses with the float operator into its integer kernel."""
    scale = writer.params[layer.source].scale
    weight = writer.add("DequantizeLinear", *weight_operands(writer, rounded, integers), axis=axis)
    if writer.scheme.target.dequantizes_weights:
        return weight, rounded.bias.astype(np.float32)
    bias_scales = np.asarray(stored_scales(writer, rounded.scales) * np.float32(scale))
    return weight, writer.add("DequantizeLinear", rounded.integer_bias(scale), bias_scales, axis=0)


def apply_layer(writer: Writer, layer: WeightLayer, source: str, weight: str, bias: Operand) -> str:
    name = layer.nodes[0].name
    if layer.window:
        return writer.add("Conv", source, weight, bias, name=name, **conv_attributes(layer))
    if len(dims(layer.source)) == 2:
        return writer.add("Gemm", source, weight, bias, name=name)
    return writer.add("Add", writer.add("MatMul", source, weight, name=name), bias)


def end_in_float(writer: Writer, step: Step, result: str) -> None:
    """Makes `result` the step's float output, through its activation if it has one."""
    if step.unbounded_output is step.output:
        assert writer.nodes[-1].output[0] == result
        writer.nodes[-1].output[0] = str(step.output.name)
    else:
        writer.copy(step.nodes[-1], {operand(step.nodes[-1]): result})
    writer.floats.add(step.output)
