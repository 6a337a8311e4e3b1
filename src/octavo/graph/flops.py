"""The arithmetic of a graph as it is written. A runtime may pad channels, and so do more."""

import math

import onnx_ir as ir

from octavo.graph import probe


def flops(model: ir.Model, feed: probe.Arrays) -> int:
    """Two for each multiply-add in the main graph's convolutions and matrix products."""
    layers = [node for node in model.graph if any(word in node.op_type for word in ("Conv", "Gemm", "MatMul"))]
    constants = {name: value.const_value for name, value in model.graph.initializers.items()}
    shapes = {name: tensor.shape.numpy() for name, tensor in constants.items() if tensor is not None}
    values = [(node.inputs[0], node.inputs[3 if node.op_type[0] == "Q" else 1], node.outputs[0]) for node in layers]
    operands = [[str(value.name) for value in each if value] for each in values]
    shapes |= {name: array.shape for name, array in feed.items()}
    computed = sorted({name for names in operands for name in names} - shapes.keys())
    shapes |= {name: array.shape for name, array in probe.run(model, feed, computed).items()}
    total = 0
    for node, names in zip(layers, operands, strict=True):
        source, weight, result = (shapes[name] for name in names)
        if "Conv" in node.op_type:
            total += math.prod(source if "Transpose" in node.op_type else result) * math.prod(weight[1:])
        else:
            total += math.prod(result) * source[-2 if node.attributes.get_int("transA", 0) else -1]
    return 2 * total
