"""Turns 16-bit floats into float32, the type that quantizing starts from."""

import numpy as np
import onnx_ir as ir

_OTHER_WIDTHS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def widen(model: ir.Model) -> bool:
    changed = False
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
            if value.dtype in _OTHER_WIDTHS:
                value.type, changed = ir.TensorType(ir.DataType.FLOAT), True  # a new one: copies share types
            if value.const_value is not None and value.const_value.dtype in _OTHER_WIDTHS:
                value.const_value, changed = _float32(value.const_value), True
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _OTHER_WIDTHS:
                    node.attributes[name], changed = ir.AttrTensor(name, _float32(attribute.value)), True
                elif name in ("to", "dtype") and attribute.value in _OTHER_WIDTHS:
                    node.attributes[name], changed = ir.AttrInt64(name, ir.DataType.FLOAT), True
    return changed


def _float32(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)
