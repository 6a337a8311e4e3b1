"""New last nodes for a finished model, which turn its outputs into answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph import walk
from octavo.graph.exact.edit import Array
from octavo.graph.exact.shapes import AXES_AS_INPUT
from octavo.graph.exact.transposes import TO_CHANNELS_LAST
from octavo.graph.tape import Tape

Operand = str | Array | float | Sequence[int]


@dataclass(frozen=True)
class IntegerWeights:
    """A 1×1 convolution: `(q - zero) @ matrix * scales + bias`, for the integers q of one position."""

    matrix: Array
    zero: Array
    scales: Array
    bias: Array


@dataclass(frozen=True)
class Head:
    """A last convolution, of this `shape` for one image: channels, height and width.

    With `weights`, `tensor` names its input, so that it can be computed for only some cells. Otherwise that names its
    output in float. `name` is that of its output in the float model.
    """

    name: str
    tensor: str
    shape: tuple[int, ...]
    weights: IntegerWeights | None = None


class Postprocess:
    """`outputs` are what the model gave for one trial image, and `source` is the float model that it was made from."""

    def __init__(
        self, model: onnx.ModelProto, outputs: Mapping[str, Array], heads: Sequence[Head], source: ir.Model
    ) -> None:
        self.outputs, self.heads, self.source = outputs, heads, source
        self._model = ir.from_proto(model)
        graph = self._model.graph
        self._values = {value.name: value for value in (*graph.inputs, *(v for node in graph for v in node.outputs))}
        self._batch = graph.inputs[0].shape[0] if graph.inputs[0].shape else None
        self._results: list[ir.Value] = []
        self._tape = Tape(graph, "_a")

    def batch_size(self) -> str:
        """As a scalar."""
        if isinstance(self._batch, int):
            return self.op("Identity", np.array(self._batch))
        return self.op("Gather", self.op("Shape", str(self._model.graph.inputs[0].name)), np.array(0))

    def op(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def ops(self, op: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        """A node with several outputs. A Python float becomes a float32, and a list of integers int64."""
        if walk.opset(self._model) >= AXES_AS_INPUT.get(op, math.inf):
            inputs = (*inputs, attributes.pop("axes"))
        operands = [self._values[item] if isinstance(item, str) else item for item in inputs]
        outputs = self._tape.add_many(op, count, *operands, **attributes)
        self._values |= {value.name: value for value in outputs}
        return [str(value.name) for value in outputs]

    def as_float(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=ir.DataType.FLOAT)

    def columns(self, rows: str, start: int, end: int = 1 << 30) -> str:
        return self.op("Slice", rows, [start], [end], [-1])

    def keep(self, output: str) -> None:
        self._results.append(self._values[output])

    def give(self, name: str, tensor: str, dtype: type[np.generic], shape: Sequence[int | None]) -> None:
        """Makes the tensor an output. `shape` leaves out the batch."""
        value = self._values[tensor]
        if (taken := self._values.get(name)) is not None:
            taken.name = f"{name}/raw"
        value.name, value.dtype = name, ir.DataType.from_numpy(np.dtype(dtype))
        value.shape = ir.Shape([self._batch, *shape])
        self._results.append(value)

    def finish(self) -> bytes:
        graph = self._model.graph
        graph.extend(self._tape.nodes)
        graph.outputs.clear()
        graph.outputs.extend(self._results)
        RemoveUnusedNodesPass()(self._model)
        proto: onnx.ModelProto = ir.to_proto(self._model)
        del proto.graph.value_info[:]
        return bytes(proto.SerializeToString())

    def passing(self, scores: str, threshold: float, most: int) -> str:
        """The indices of the scores above the threshold. A file of fixed sizes gives the best `most` instead."""
        return self.where(self.op("Greater", scores, threshold))

    def suppressed(self, boxes: str, scores: str, most: int, overlap: float, threshold: float) -> str:
        """The scores, with 0 for each box that NMS drops. They are (batch, 1, boxes), with the best first."""
        kept = self.op("NonMaxSuppression", boxes, scores, [most], overlap, threshold)
        return self.op("ScatterND", self.op("Mul", scores, 0.0), kept, self.op("GatherND", scores, kept))

    # Heads. A cell is one position of one image, and cells are counted through the whole batch.

    def above(self, head: Head, channels: Sequence[int], threshold: float) -> str:
        """The cells in which any of these channels passes the threshold.

        Integer heads are asked in 8 bits: their scale is set so that only a value above the threshold rounds to more
        than 0. That may let a few more pass, but never fewer.
        """
        if weights := head.weights:
            step, kept = 0.5, np.resize(channels, max(-(-len(channels) // 8) * 8, 16))  # the fast kernel's multiple
            bias = np.rint((weights.bias[kept] - threshold + 0.51 * step) / weights.scales[kept])
            kernel, scales = weights.matrix.T[kept, :, None, None], weights.scales[kept].astype(np.float32)
            operands = (head.tensor, 1.0, weights.zero, kernel, scales, np.zeros(len(kept), np.int8), step)
            found = self.op("QLinearConv", *operands, np.zeros((), np.uint8), bias.clip(-(2**30), 2**30).astype("i4"))
            found = self._by_cell(found, len(kept))
        else:
            found = self.op("Gather", self._by_cell(head.tensor, head.shape[0]), list(channels), axis=1)
            found = self.op("Relu", self.op("Sub", found, float(threshold)))
        return self.where(self.op("ReduceMax", found, axes=[1], keepdims=0))

    def where(self, vector: str) -> str:
        """The indices at which it is not zero."""
        return self.op("Reshape", self.op("NonZero", vector), [-1])

    def rows(self, head: Head, cells: str) -> str:
        """The head's outputs in float, as a row for each of these cells."""
        if not (weights := head.weights):
            return self.op("Gather", self._by_cell(head.tensor, head.shape[0]), cells)
        picked = self.op("Gather", self._by_cell(head.tensor, len(weights.matrix)), cells)
        sums = self.op("MatMulInteger", picked, weights.matrix, weights.zero, np.zeros((), np.int8))
        scaled = self.op("Mul", self.as_float(sums), weights.scales.astype(np.float32))
        return self.op("Add", scaled, weights.bias.astype(np.float32))

    def _by_cell(self, planes: str, channels: int) -> str:
        return self.op("Reshape", self.op("Transpose", planes, perm=TO_CHANNELS_LAST), [-1, channels])
