"""Stores narrow weights in their own type. Until a file is finished, they are held in a byte each.

Behind a DequantizeLinear, int4 would send a convolution to float on ONNX Runtime. So they stand behind a Cast to
int8, which the runtime folds as it loads the file, and the layer runs on the same kernel as with int8 weights.
A vendor's compiler reads the type of the weights from their DequantizeLinear, so it gets no Cast.
"""

import numpy as np
import onnx_ir as ir

from octavo.graph import opset, walk
from octavo.graph.exact.edit import constant, insert, nodes_of, only_user, set_constant
from octavo.graph.tape import Tape
from octavo.targets.formats import Format

FIRST_OPSET = 21  # that has int4
# ONNX Runtime moves a DequantizeLinear past these.
_PASSED = {"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"}


def store_narrow(model: ir.Model, format: Format, *, for_compiler: bool) -> None:
    """Narrows every int8 matrix or kernel whose values all fit the `format`, so no value changes."""
    if walk.opset(model) < FIRST_OPSET:
        opset.convert(model, FIRST_OPSET)
    graph = model.graph
    pin_signed_conversions(graph)
    for number, value in enumerate(list(graph.initializers.values())):
        integers = walk.array(value)
        if integers is None or integers.dtype != np.int8 or integers.ndim < 2 or not value.uses():
            continue
        if integers.min(initial=0) < -format.middle or integers.max(initial=0) > format.largest:
            continue
        narrow, tape = integers.astype(format.name), Tape(graph, f"octavo/narrow{number}")
        for node, index in value.uses():
            if node.op_type == "Cast" or (for_compiler and node.op_type == "DequantizeLinear"):
                set_constant(node, index, narrow)
                if (zeros := constant(node, 2)) is not None:
                    set_constant(node, 2, zeros.astype(format.name))
            else:
                node.replace_input_with(index, tape.add("Cast", narrow, to=ir.DataType.INT8.value))
        graph.insert_before(graph[0], tape.nodes)


def pin_signed_conversions(graph: ir.Graph) -> None:
    """Keeps each conversion of int8 activations to float where it is, with a Sum of one.

    From opset 21 on, the pairs that ONNX Runtime adds as it moves one name their type. On x86 it then turns their
    zero points into uint8, and refuses its own graph. It would also move one past the Reshape that it adds as it joins
    a MatMul and its bias into a Gemm, so a Sum keeps those two apart.
    """
    for node in nodes_of(graph, "DequantizeLinear"):
        if (zero := constant(node, 2)) is not None and zero.dtype == np.int8 and not zero.ndim:
            for user, index in node.outputs[0].uses():
                if user.op_type in _PASSED and not only_user(user.outputs[0], "QuantizeLinear"):
                    user.replace_input_with(index, insert(user, "Sum", node.outputs))
                elif user.op_type == "MatMul" and index == 0 and (add := only_user(user.outputs[0], "Add")):
                    add.replace_input_with(add.inputs.index(user.outputs[0]), insert(add, "Sum", user.outputs))
