"""A graph as the bytes of a `.tflite` file, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from octavo.quantizer.backends.litert.graph import Graph, Operator, Scale, Tensor
from octavo.runtimes.litert import file

SCHEMA_VERSION = 3
_UNNAMED = "octavo/"  # and its number, for a tensor that is no port
# The table that holds an operator's options, where it has one that a runtime may ask for.
_OPTIONS = {
    **{code: code.title() for code in ("ADD", "SUB", "MUL", "DIV", "CONCATENATION", "GATHER", "GELU", "SOFTMAX")},
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), "Reducer"),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), "Pool2D"),
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "TRANSPOSE_CONV": "TransposeConv",
    "FULLY_CONNECTED": "FullyConnected",
    "BATCH_MATMUL": "BatchMatMul",
    "LEAKY_RELU": "LeakyRelu",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "STRIDED_SLICE": "StridedSlice",
    "MIRROR_PAD": "MirrorPad",
    "ARG_MAX": "ArgMax",
}
# An operator's version lets a runtime that is too old refuse it. These are the first to take int8.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4} | dict.fromkeys(
    ("ADD", "MUL", "CONCATENATION", "LOGISTIC", "MAX_POOL_2D", "MEAN", "PAD", "SLICE", "SUB", "TANH", "DEQUANTIZE"), 2
)


def serialize(graph: Graph, entries: Mapping[str, bytes]) -> bytes:
    """`entries` become the file's metadata."""
    schema, operators = file.schema(), graph.operators()
    used = [*graph.inputs, *(t for each in operators for t in (*each.inputs, *each.outputs) if t), *graph.outputs]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(used))}
    codes = list(dict.fromkeys((each.code, _version(each)) for each in operators))
    buffers = [schema.BufferT()]  # the first is empty, by convention

    def listed(tensors: list[Any]) -> Any:
        return np.array([numbers.get(tensor, -1) for tensor in tensors], np.int32)

    def tensor_table(tensor: Tensor) -> Any:
        table = schema.TensorT(np.array(tensor.shape, np.int32), getattr(schema.TensorType, tensor.dtype.upper()))
        table.name = tensor.name or f"{_UNNAMED}{numbers[tensor]}"
        if tensor.content is not None:
            table.buffer = len(buffers)
            buffers.append(schema.BufferT(np.frombuffer(tensor.content.tobytes(), np.uint8)))
        if scale := tensor.scale:
            steps, zeros = np.array(scale.steps, np.float32), np.full(len(scale.steps), scale.zero, np.int64)
            table.quantization = schema.QuantizationParametersT(
                scale=steps, zeroPoint=zeros, quantizedDimension=scale.axis
            )
        return table

    def operator_table(each: Operator) -> Any:
        table = schema.OperatorT(codes.index((each.code, _version(each))), listed(each.inputs), listed(each.outputs))
        if name := _OPTIONS.get(each.code):
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
            table.builtinOptions = getattr(schema, f"{name}OptionsT")(**each.options)
        return table

    def code_table(code: str, version: int) -> Any:
        number = getattr(schema.BuiltinOperator, code)
        in_a_byte = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        return schema.OperatorCodeT(deprecatedBuiltinCode=in_a_byte, version=version, builtinCode=number)

    tensors, ends = list(map(tensor_table, numbers)), (graph.inputs, graph.outputs)
    main = schema.SubGraphT(tensors, *map(listed, ends), list(map(operator_table, operators)), "main")
    model = schema.ModelT(SCHEMA_VERSION, [code_table(*each) for each in codes], [main], "Octavo", buffers)
    ports = ([schema.TensorMapT(tensor.name, numbers[tensor]) for tensor in side] for side in ends)
    model.signatureDefs = [schema.SignatureDefT(*ports, "serving_default")]
    return file.pack(model, entries)


def parse(content: bytes) -> tuple[Graph, file.Ends]:
    """Of a file that `serialize` wrote."""
    model = file.unpack(content, "the file")
    main, types = model.subgraphs[0], {number: name for name, number in vars(file.schema().TensorType).items()}

    def tensor(table: Any) -> Tensor:
        name, stored, scale = table.name.decode(), model.buffers[table.buffer].data, table.quantization
        found = Tensor(tuple(table.shape.tolist()), types[table.type].lower())
        found.name = "" if name.startswith(_UNNAMED) else name
        found.scale = scale and Scale.of(scale.scale, int(scale.zeroPoint[0]), scale.quantizedDimension)
        found.content = None if stored is None else stored.view(found.dtype).reshape(found.shape)
        return found

    tensors, operators = list(map(tensor, main.tensors)), []
    for table, code in zip(main.operators, file.operator_names(model), strict=True):
        inputs, outputs = [tensors[i] if i >= 0 else None for i in table.inputs], [tensors[i] for i in table.outputs]
        operators.append(Operator(code, inputs, outputs, vars(table.builtinOptions) if code in _OPTIONS else {}))
        outputs[0].maker = operators[-1]
    graph, ends = Graph(operators=operators), file.Ends.of(file.entries(model), "the file")
    graph.inputs, graph.outputs = ([tensors[i] for i in side] for side in (main.inputs, main.outputs))
    assert ends
    return graph, ends


def _version(operator: Operator) -> int:
    first = operator.inputs[0]
    assert first is not None
    if operator.options.get("asymmetricQuantizeInputs"):
        return 12
    if operator.code == "TRANSPOSE_CONV":  # the first to take a bias
        return 3
    if operator.code == "DEQUANTIZE" and first.scale and len(first.scale.steps) > 1:
        return 5
    return _INT8_VERSIONS.get(operator.code, 1) if first.dtype == "int8" else 1
