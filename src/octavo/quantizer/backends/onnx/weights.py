"""8-bit storage for the weights that no integer kernel takes, such as those of an LSTM or a transposed convolution.

The layer still runs in float. Its weights are rounded to nearest, behind a Cast and a Mul that a runtime folds as it
loads the file. A DequantizeLinear in their place would run again for every image.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph.exact.edit import Array, constant
from octavo.graph.walk import add_constant
from octavo.quantizer.network.layers import FEWEST_WEIGHTS, weight_axes
from octavo.quantizer.network.scheme import Scheme


def store_weights(model: ir.Model, scheme: Scheme, untouched: Collection[str]) -> None:
    """Rounds every float32 weight that is left, in the bodies of If and Loop too, but for the nodes named."""
    stored: dict[tuple[ir.Value, tuple[int, ...]], ir.Value] = {}
    for node in list(model.graph.all_nodes()):
        for index, axes in ({} if node.name in untouched else weight_axes(node)).items():
            value, weight = node.inputs[index], constant(node, index)
            assert value is not None and weight is not None
            if weight.dtype == np.float32 and weight.size >= FEWEST_WEIGHTS and np.isfinite(weight).all():
                if (value, axes) not in stored:
                    stored[value, axes] = _stored(value, weight, axes, scheme, len(stored))
                node.replace_input_with(index, stored[value, axes])
    RemoveUnusedNodesPass()(model)
    for body in model.graph.subgraphs():  # that pass leaves their constants
        for value in [value for value in body.initializers.values() if not (value.uses() or value.is_graph_output())]:
            del body.initializers[str(value.name)]


def _stored(value: ir.Value, weight: Array, axes: tuple[int, ...], scheme: Scheme, number: int) -> ir.Value:
    graph, name = value.graph, f"octavo/weight{number}"
    assert isinstance(graph, ir.Graph)
    if scheme.target.dequantizes_weights and weight.ndim - len(axes) > 1:
        axes = tuple(range(weight.ndim))  # DequantizeLinear has scales along one axis at most
    largest = abs(weight).max(axes, keepdims=True) if scheme.per_channel else abs(weight).max()
    scales = np.asarray(np.maximum(largest / scheme.weights.largest, 1e-20), np.float32)
    integers = np.rint(weight / scales).astype(np.int8)
    nodes: list[ir.Node] = []

    def then(op: str, content: Array, **attributes: int) -> None:
        operands = [add_constant(graph, f"{name}/{op}/operand", content)]
        operands = [nodes[-1].outputs[0], *operands] if nodes else operands
        nodes.append(ir.node(op, operands, attributes, outputs=[ir.val(f"{name}/{op}")], name=f"{name}/{op}"))

    if scheme.target.dequantizes_weights:
        kept = [axis for axis, length in enumerate(scales.shape) if length > 1]
        parts = {"q": integers, "scale": scales.squeeze(), "zero": np.zeros_like(scales.squeeze(), np.int8)}
        operands = [add_constant(graph, f"{name}/{part}", x) for part, x in parts.items()]
        node = ir.node(
            "DequantizeLinear", operands, {"axis": kept[0] if kept else 0}, outputs=[ir.val(name)], name=name
        )
        graph.insert_before(graph[0], node)
        return node.outputs[0]
    if not scheme.weights.signed:
        then("Cast", (integers.astype(np.int16) + 128).astype(np.uint8), to=ir.DataType.FLOAT)
        then("Sub", np.array(128, np.float32))
    else:
        then("Cast", integers, to=ir.DataType.FLOAT)
    then("Mul", scales)
    graph.insert_before(graph[0], nodes)
    return nodes[-1].outputs[0]
