"""One ONNX node, as the function that translates it sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from octavo.graph.exact.edit import Array, attribute, operand
from octavo.graph.exact.trace import dims
from octavo.quantizer.backends.litert.graph import Graph, Scale, Tensor, View


class Unsupported(Exception):
    """The back end can't write this node. The message, if any, says which form of its operator that is."""


@dataclass(frozen=True)
class Call:
    graph: Graph
    node: ir.Node
    view: Callable[[ir.Value], View]
    known: Callable[[ir.Value], Array | None]  # the tensor's values, where they don't depend on the image
    weights: Callable[[Array, int], Tensor]  # stores float weights, whose outputs lie along that axis
    scale: Scale | None = None  # of its output, where it rounds that anew

    @property
    def x(self) -> View:
        return self.input(0)

    @property
    def inputs(self) -> list[View]:
        return [self.view(value) for value in self.node.inputs if value is not None]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its first output."""
        return dims(self.node.outputs[0])

    def input(self, index: int) -> View:
        return self.view(operand(self.node, index))

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def constant(self, index: int, default: Any = None) -> Any:
        """An input that must not depend on the image."""
        if not self.has(index):
            return default
        if (content := self.known(operand(self.node, index))) is None:
            raise Unsupported(f"whose input {index} depends on the image")
        return content

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)


Translation = Callable[[Call], View | list[View]]
