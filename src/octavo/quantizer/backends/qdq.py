"""The back end `qdq`: each integer step as its float operators, between DequantizeLinear and QuantizeLinear."""

from octavo.graph.exact.edit import operand
from octavo.quantizer.backends.onnx.layers import apply_layer, dequantized_weights, end_in_float, float_layout
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.network.quantized import Rounded
from octavo.quantizer.network.steps import Kind, Step


def write_integer(writer: Writer, step: Step, rounded: Rounded | None) -> None:
    if step.kind is Kind.CLAMP:
        writer.integers[step.output] = writer.as_integers(step.operands[0])
        if writer.params[step.output].clipped_at(step.bounds):
            _requantize(writer, step, writer.dequantized(step.output))
        return
    inputs = {value: writer.dequantized(value) for value in step.operands}
    if (layer := step.layer) and rounded:
        weights = dequantized_weights(writer, layer, rounded, *float_layout(layer, rounded))
        end = _requantize if step.kind is Kind.LAYER_TO_INTEGERS else end_in_float
        end(writer, step, apply_layer(writer, layer, inputs[layer.source], *weights))
    elif step.kind is Kind.MOVE:
        for name, value in zip(writer.apply(step.node, inputs), step.outputs, strict=True):
            writer.quantize(name, value)
    elif step.kind in (Kind.SIGMOID, Kind.SWISH):
        writer.end_gate(step, *writer.apply(step.node, inputs))
    else:
        _requantize(writer, step, *writer.apply(step.node, inputs))


def _requantize(writer: Writer, step: Step, result: str) -> None:
    """Rounds a step's float result to its scale, through its activation unless the range ends at its bounds."""
    if writer.params[step.output].clipped_at(step.bounds):
        (result,) = writer.apply(step.nodes[-1], {operand(step.nodes[-1]): result})
    writer.quantize(result, step.output)
