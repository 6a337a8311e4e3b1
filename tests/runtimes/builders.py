"""Small ONNX files for the tests of runtimes and timing."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """`graph.Conv(x, weights, pads=...)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [self.constant(value) for value in inputs]
            self.nodes.append(helper.make_node(op, names, [f"{op}_{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.initializers)}"))
        return self.initializers[-1].name

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def output(self, value, name=None):
        if name:
            self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_empty_tensor_value_info(name or value))

    def floats(self, *shape):
        return self.random.normal(0, 0.3, shape).astype(np.float32)

    def int8s(self, *shape, limit=127):
        return self.random.integers(-limit, limit + 1, shape, np.int8)

    def save(self, path, domains=(), metadata=None, **options):
        graph = helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=8))
        for output in model.graph.output:
            output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
        helper.set_model_props(model, metadata or {})
        onnx.save(model, path, **options)
        return path


def scale(value):
    return np.float32(value)


def dense(path, factor=1.0, **options):
    """[batch, 8] to [batch, 4], in one kernel or two."""
    graph = Graph()
    graph.output(graph.MatMul(graph.input("x", ["batch", 8]), graph.floats(8, 4) * factor), "y")
    return graph.save(path, **options)


def convolution(path, quantized=False, shape=("batch", 16, 12, 12), metadata=None):
    """A 3×3 convolution of 16 channels with full-range weights, then a float 1×1 one."""
    graph = Graph()
    x, weights = graph.input("x", list(shape)), graph.int8s(16, 16, 3, 3)
    if quantized:
        source, result = (scale(1 / 255), np.uint8(0)), (scale(0.05), np.uint8(128))
        x = graph.QLinearConv(graph.QuantizeLinear(x, *source), *source, weights, scale(0.002), np.int8(0), *result)
        x = graph.DequantizeLinear(x, *result)
    else:
        x = graph.Conv(x, weights * scale(0.002))
    graph.output(graph.Conv(x, graph.floats(16, 16, 1, 1)), "y")
    return graph.save(path, metadata=metadata)


def beyond_tinygrad(path):
    graph = Graph()
    graph.output(graph.Det(graph.input("x", [1, 3, 3])), "y")
    return graph.save(path)
