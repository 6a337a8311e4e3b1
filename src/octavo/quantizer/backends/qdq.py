"""The back end `qdq`: each integer step as its float operators, between DequantizeLinear and QuantizeLinear."""

from octavo.graph.exact.edit import operand
from octavo.quantizer.backends.onnx.layers import apply_layer, dequantized_weights, end_in_float, float_layout
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.backends.plain import write_plain
from octavo.quantizer.network.gates import GateCopy
from octavo.quantizer.network.quantized import QuantParams, Rounded
from octavo.quantizer.network.steps import Kind, Step


def write_integer(writer: Writer, step: Step, rounded: Rounded | None) -> None:
    if step.kind is Kind.CLAMP:
        writer.integers[step.output] = writer.as_integers(step.operands[0])
        if writer.params[step.output].clipped_at(step.bounds):
            _requantize(writer, step, writer.dequantized(step.output))
        return
    if step.kind is Kind.PLAIN:
        write_plain(writer, step)
        return
    if step.kind is Kind.SWISH and not writer.params[step.operands[0]].uniform:
        _channelwise_swish(writer, step)
        return
    inputs = {value: writer.dequantized(value) for value in step.operands}
    if (layer := step.layer) and rounded:
        weights = dequantized_weights(writer, layer, rounded, *float_layout(layer, rounded))
        end = _requantize if step.kind is Kind.LAYER_TO_INTEGERS else end_in_float
        end(writer, step, apply_layer(writer, layer, inputs[layer.source], *weights))
    elif step.kind is Kind.CONVERT:
        writer.quantize(inputs[step.operands[0]], step.output)
    elif step.kind is Kind.MOVE:
        for name, value in zip(writer.apply(step.node, inputs), step.outputs, strict=True):
            writer.quantize(name, value)
    elif step.kind in (Kind.SIGMOID, Kind.SWISH):
        writer.end_gate(step, *writer.apply(step.node, inputs))
    else:
        _requantize(writer, step, *writer.apply(step.node, inputs))


def _channelwise_swish(writer: Writer, step: Step) -> None:
    def rounded(name: str, params: QuantParams) -> str:
        integers = writer.add("QuantizeLinear", name, *writer.parameters(params))
        return writer.add("DequantizeLinear", integers, *writer.parameters(params))

    source = step.operands[0]
    form = GateCopy.of(step, writer.network)
    stored = form.ratio_params.stored(form.ratios.reshape(1, -1, 1, 1))
    ratios = writer.add("DequantizeLinear", stored, *writer.parameters(form.ratio_params))
    copy = rounded(writer.add("Mul", writer.dequantized(source), ratios), form.copy_params)
    gate = rounded(writer.apply(step.node, {source: copy})[0], form.gate_params)
    writer.quantize(writer.add("Mul", writer.dequantized(source), gate), step.output)


def _requantize(writer: Writer, step: Step, result: str) -> None:
    """Rounds a step's float result to its scale, through its activation unless the range ends at its bounds."""
    params = writer.params[step.output]
    if (ends := params.clipped_at(step.bounds)) and writer.scheme.target.clips_by_rounding:
        own = writer.parameters(params.narrowed(ends))
        result = writer.add("DequantizeLinear", writer.add("QuantizeLinear", result, *own), *own)
    elif ends:
        (result,) = writer.apply(step.nodes[-1], {operand(step.nodes[-1]): result})
    writer.quantize(result, step.output)
