"""Builds a run of new nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir import tape

from octavo.graph.walk import add_constant


class Tape(tape.Tape):
    """Records `nodes` for the caller to put into the `graph`. Their names start with the `prefix`."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        super().__init__()
        self._graph, self._prefix = graph, prefix

    def add(self, op: str, /, *operands: ir.Value | ArrayLike | None, **attributes: Any) -> ir.Value:
        return self.add_many(op, 1, *operands, **attributes)[0]

    def add_many(self, op: str, count: int, /, *operands: Any, **attributes: Any) -> Sequence[ir.Value]:
        """A node with `count` outputs. Operands that are numbers become constants, and a Python float a float32."""
        name, inputs = f"{self._prefix}/{op}_{len(self.nodes)}", list(operands)
        for index, item in enumerate(operands):
            if not isinstance(item, ir.Value | None):
                content = np.asarray(item, np.float32 if isinstance(item, float) else None)
                inputs[index] = add_constant(self._graph, f"{name}_{index}", content)
        outputs = [ir.val(f"{name}_output{index or ''}") for index in range(count)]
        return self.op_multi_out(op, inputs, attributes, outputs=outputs, name=name)
