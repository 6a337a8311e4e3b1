"""What follows a model's last layers, such as a box decoder, where a file leaves that to its host.

It goes into the file's metadata as a small ONNX model, so that Octavo can still finish the file's answers.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from octavo.graph.exact.edit import original_name
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import reads
from octavo.quantizer.backends.litert.writer import Writer
from octavo.quantizer.network.steps import Step


def cut(writer: Writer, tail: Sequence[Step]) -> tuple[list[ir.Value], bytes]:
    """The tensors that the file must give, and the ONNX model that leads from those to the model's own outputs.

    Those tensors get back the names that they have in the float model, since they become the file's outputs.
    """
    source = writer.network.model
    nodes = [node for step in tail if not writer.is_known(step) for node in step.nodes]
    made = {value for node in nodes for value in node.outputs}
    wanted = dict.fromkeys([*(value for node in nodes for value in reads(node)), *source.graph.outputs])
    contents = {value: writer.known(value) for value in wanted if value not in made}
    given = [value for value, content in contents.items() if content is None]
    for value in given:
        value.name = value.name if value.is_graph_input() else original_name(value)
    graph = onnx.helper.make_graph(
        list(map(ir.serde.serialize_node, nodes)),
        "tail",
        list(map(_described, given)),
        list(map(ir.serde.serialize_value, source.graph.outputs)),
        [onnx.numpy_helper.from_array(x, value.name) for value, x in contents.items() if x is not None],
    )
    opsets = [onnx.helper.make_opsetid(*each) for each in source.opset_imports.items()]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=source.ir_version)
    return [value for value in given if not value.is_graph_input()], model.SerializeToString(deterministic=True)


def _described(value: ir.Value) -> onnx.ValueInfoProto:
    element = ir.DataType.FLOAT if is_float(value) else value.dtype or ir.DataType.INT64
    return onnx.helper.make_tensor_value_info(str(value.name), element.value, dims(value))
