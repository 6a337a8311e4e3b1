"""For `quant.output: answers`: writes a task's decoding behind a file's outputs, with every size fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from octavo.config.spec import Quant
from octavo.graph import walk
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import dims
from octavo.graph.postprocess import Operand, Postprocess
from octavo.graph.probe import CheckFailed
from octavo.quantizer.backends.litert.call import Unsupported
from octavo.quantizer.backends.litert.elementwise import broadcast
from octavo.quantizer.backends.litert.flatbuffer import parse, serialize
from octavo.quantizer.backends.litert.graph import NHWC, Tensor, View, constant
from octavo.quantizer.backends.litert.writer import Writer
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.quantizer.network.scheme import Scheme
from octavo.targets.litert import LITERT


class LiteRtPostprocess(Postprocess):
    """The task writes ONNX nodes, as for any file. Each is translated as it comes, which also settles its shape."""

    def __init__(self, content: bytes, outputs: Mapping[str, Array], source: ir.Model) -> None:
        graph, self._ends = parse(content)
        batch = graph.inputs[0].shape[0]
        ports = {tensor.name: View.plain(tensor) for tensor in graph.outputs}
        ports |= {name: replace(ports[name], axes=NHWC) for name in self._ends.transposed if name in ports}
        inputs = [ir.val(name, ir.DataType.from_numpy(outputs[name].dtype), ports[name].shape) for name in ports]
        stub = ir.Model(ir.Graph(inputs, [], nodes=[], opset_imports={"": walk.opset(source)}), ir_version=10)
        super().__init__(ir.to_proto(stub), outputs, (), source)
        self._batch = batch
        for value in self._model.graph.inputs:
            _describe(value, ports[str(value.name)].shape)
        self._writer = Writer(QuantizedNetwork(self._model, Scheme.of(Quant(target=LITERT.name)), ()), rounds=False)
        self._writer.graph = graph
        self._writer.floats = {value: ports[str(value.name)] for value in self._model.graph.inputs}

    def ops(self, op: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        names, writer = super().ops(op, count, *inputs, **attributes), self._writer
        node = self._tape.nodes[-1]
        self._infer_shapes(node)
        if writer.known(node.outputs[0]) is None:
            try:
                writer.floats |= zip(node.outputs, writer.translate(node, writer.as_float), strict=False)
            except Unsupported as error:
                raise CheckFailed(f"it can't write {f'{op} {error}'.strip()} for LiteRT") from error
        return names

    def passing(self, scores: str, threshold: float, most: int) -> str:
        """Always `most`, the best. Those under the threshold are dropped with the other low scores, at the end."""
        return self.ops("TopK", 2, scores, [min(most, *dims(self._values[scores]))])[1]

    def suppressed(self, boxes: str, scores: str, most: int, overlap: float, threshold: float) -> str:
        graph, (batch, _, count) = self._writer.graph, dims(self._values[scores])
        if batch != 1:
            raise CheckFailed("LiteRT suppresses the boxes of only one image")
        corners, row = (graph.laid_out(self._writer.as_float(self._values[name])) for name in (boxes, scores))
        limits = map(constant, (most, overlap, threshold))
        inputs = graph.resized(corners, (count, 4)), graph.resized(row, (count,)), *limits
        kept = graph.add("NON_MAX_SUPPRESSION_V4", *inputs, shape=(most,), dtype="int32")
        assert kept.maker
        kept.maker.outputs.append(Tensor((), "int32"))
        # Zeros fill the rest of the list. They name the best box again, which is always kept.
        places, ones = graph.resized(kept, (most, 1)), constant(np.ones(most))
        times = graph.add("SCATTER_ND", places, ones, constant([count]), shape=(count,), dtype="float32")
        is_kept = broadcast(graph, "MINIMUM", View.plain(times), 1.0)
        result = self._values[self.op("Identity", scores)]
        self._writer.floats[result] = broadcast(graph, "MUL", View.plain(row), is_kept)
        return str(result.name)

    def finish(self) -> bytes:
        writer, graph = self._writer, self._writer.graph
        for tensor in graph.outputs:
            tensor.name = ""
        graph.outputs = []
        writer.transposed = [each.name for each in graph.inputs if each.name in self._ends.transposed]
        for value in self._results:
            writer.give(value, moves=value.name in self._ends.transposed and value.is_graph_input())
        return serialize(graph, replace(self._ends, transposed=tuple(writer.transposed)).entries())

    def _infer_shapes(self, node: ir.Node) -> None:
        given = {str(value.name): value for value in node.inputs if value is not None}
        known = {name: x for name, value in given.items() if (x := self._writer.known(value)) is not None}
        types = {
            name: onnx.helper.make_tensor_type_proto(int(value.dtype or 0), dims(value))
            for name, value in given.items()
        }
        schema = onnx.defs.get_schema(node.op_type, walk.opset(self._model))
        contents = {name: onnx.numpy_helper.from_array(x) for name, x in known.items()}
        found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, contents)
        for value in node.outputs:
            inferred = found[str(value.name)].tensor_type
            value.dtype = ir.DataType(inferred.elem_type)
            _describe(value, tuple(size.dim_value for size in inferred.shape.dim))


def _describe(value: ir.Value, shape: tuple[int, ...]) -> None:
    """Notes what tracing would."""
    value.meta.update(dims=shape, floating=value.dtype == ir.DataType.FLOAT)
