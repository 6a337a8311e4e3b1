"""An ONNX file as tinygrad's OnnxRunner, with its constants read by the onnx package and folded ahead of time."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from tinygrad.nn.onnx import Domain, OnnxRunner, onnx_ops
from tinygrad.tensor import Tensor

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.runtimes.base import Feed
from octavo.runtimes.tiny import loops, native
from octavo.runtimes.tiny.fusion import Fusion
from octavo.runtimes.tiny.operators import Operators

DOMAINS = {"", *(domain.value for domain in Domain)}


def open_model(path: Path, feed: Feed, tuned: bool) -> Callable[..., dict[str, Tensor]]:
    """The model as a function from inputs to outputs, both by name.

    `tuned` gives convolutions and dense layers to the tiled and integer kernels, which are written for clang on a CPU.
    """
    model = onnx.load(path, format="protobuf")
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
    constants = {tensor.name: _array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if not _fold(node, constants)]
    fusion = Fusion(list(model.graph.node), constants, _reads(model.graph))
    if tuned and native.instructions():
        nodes = fusion.apply(nodes)
    operators = Operators(opset, tuned, fusion.layers)
    table: dict[str, Any] = onnx_ops | operators.table()
    lacking = {node.op_type for node in _walk(nodes) if node.op_type not in table or node.domain not in DOMAINS}
    if lacking:
        raise OctavoError(f"it lacks the operator{'s' if len(lacking) > 1 else ''} {', '.join(sorted(lacking))}")

    # tinygrad's own parser refuses a domain that no node uses and an empty tensor, and misreads some float16 ones.
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    outputs = [helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, []) for output in model.graph.output]
    imports = [entry for entry in model.opset_import if entry.domain in DOMAINS]
    skeleton = helper.make_model(helper.make_graph(nodes, "model", inputs, outputs), opset_imports=imports)
    runner = OnnxRunner(Tensor(skeleton.SerializeToString(), device="PYTHON"))
    runner.onnx_ops = table
    for name, array in constants.items():
        runner.graph_values[name] = operators.constant(array)
        if array.ndim <= 1 and array.size <= 16:
            # Shapes, axes and the like, which it would otherwise read back from the device.
            runner._python_const_cache[name] = array.tolist()
            runner.const_names.add(name)

    def forward(**inputs: Tensor) -> dict[str, Tensor]:
        outputs = runner(inputs)
        operators.channels_last.clear()  # the JIT keeps a buffer of its own for every tensor that is still alive
        loops.keep_plain(operators.mostly_tiled)
        # A clone, since the JIT can't replay an output that is a constant, an input or a view.
        return {name: output.clone() for name, output in outputs.items()}

    return forward


def _array(tensor: onnx.TensorProto) -> Array:
    """tinygrad has no int4, so those become int8."""
    array = numpy_helper.to_array(tensor)
    return array.astype(np.int8) if tensor.data_type == tensor.INT4 else array


def _walk(nodes: Any) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)


def _reads(graph: onnx.GraphProto) -> Counter[str]:
    """How often each value is read: by a node, in a subgraph, or as an output."""
    reads = Counter(output.name for output in graph.output)
    for node in graph.node:
        reads.update(node.input)
        for attribute in node.attribute:
            reads.update(_reads(attribute.g))
    return reads


def _fold(node: onnx.NodeProto, constants: dict[str, Array]) -> bool:
    """Computes a node that only unpacks weights, which the JIT would do again in every run."""
    if node.op_type not in ("Constant", "Identity", "Cast", "Mul", "Reshape", "Tile", "Transpose", "DequantizeLinear"):
        return False
    if not all(name in constants for name in node.input if name):
        return False
    inputs = [constants[name] for name in node.input if name]
    match node.op_type, inputs, {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}:
        case "Constant", [], {"value": tensor}:
            value = numpy_helper.to_array(tensor)
        case "Identity", [x], _:
            value = x
        case "Cast", [x], {"to": to}:
            value = x.astype(helper.tensor_dtype_to_np_dtype(to))
        case "Mul", [x, y], _:
            value = x * y
        case "Reshape", [x, sizes], _ if sizes.all():
            value = x.reshape(sizes)
        case "Tile", [x, repeats], _:
            value = np.tile(x, repeats)
        case "Transpose", [x], attributes:
            value = x.transpose(attributes.get("perm"))
        case "DequantizeLinear", [x, scale, *zero], attributes if not attributes.get("block_size"):
            shape = [-1 if axis == attributes.get("axis", 1) % x.ndim else 1 for axis in range(x.ndim)]
            steps = x.astype(np.int64) - (zero[0].astype(np.int64).reshape(shape) if zero else 0)
            value = steps.astype(scale.dtype) * scale.reshape(shape)
        case _:
            return False
    constants[node.output[0]] = np.asarray(value)
    return True
