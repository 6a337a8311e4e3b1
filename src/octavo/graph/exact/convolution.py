"""A view of a two-dimensional convolution with constant weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import Array, attribute, constant, insert, operand, set_attributes, set_constant, variables
from octavo.graph.exact.trace import dims, fixed_shape


@dataclass(frozen=True)
class Window:
    """Where a convolution or a pool reads. `pads` are top, left, bottom, right."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]

    @classmethod
    def of(cls, node: ir.Node) -> Self:
        kernel = tuple(attribute(node, "kernel_shape") or dims(operand(node, 1))[2:])
        strides, dilations = (tuple(attribute(node, name, (1, 1))) for name in ("strides", "dilations"))
        pads = tuple(attribute(node, "pads", (0, 0, 0, 0)))
        if (mode := attribute(node, "auto_pad", "NOTSET")).startswith("SAME"):
            sizes = zip(dims(operand(node))[2:], kernel, strides, dilations, strict=True)
            totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in sizes]
            first = [t // 2 if mode == "SAME_UPPER" else t - t // 2 for t in totals]
            pads = (*first, *(t - f for t, f in zip(totals, first, strict=True)))
        return cls(kernel, strides, dilations, pads)

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    def write(self, node: ir.Node) -> None:
        node.attributes.pop("auto_pad", None)
        set_attributes(node, kernel_shape=self.kernel, strides=self.strides, dilations=self.dilations, pads=self.pads)


@dataclass(frozen=True)
class Conv:
    node: ir.Node
    weight: Array
    bias: Array
    groups: int

    @classmethod
    def of(cls, node: ir.Node | None) -> Self | None:
        if node is None or node.op_type != "Conv" or variables(node) != [node.inputs[0]]:
            return None
        weight, bias = constant(node, 1), constant(node, 2)
        if weight is None or weight.ndim != 4 or weight.dtype != np.float32:
            return None
        return cls(
            node, weight, np.zeros(len(weight), np.float32) if bias is None else bias, attribute(node, "group", 1)
        )

    @property
    def window(self) -> Window:
        return Window.of(self.node)

    @property
    def dense(self) -> bool:
        return self.groups == 1

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.weight.shape[:2] == (self.groups, 1)

    @property
    def pads_vary(self) -> bool:
        """Whether the padding follows the image's size, so that it can't be written as numbers."""
        return str(attribute(self.node, "auto_pad", "")).startswith("SAME")

    @property
    def may_pad(self) -> bool:
        """Whether it pads at any size that the file admits, and not only at the traced one."""
        window = self.window
        size_is_free = fixed_shape(operand(self.node)) is None
        return any(window.pads) or (self.pads_vary and size_is_free and window.taps > 1)

    def update(self, weight: Array, bias: Array, groups: int | None = None) -> None:
        set_constant(self.node, 1, weight.astype(np.float32))
        set_constant(self.node, 2, bias.astype(np.float32))
        set_attributes(self.node, group=groups or self.groups)

    def copy(self, before: ir.Node, source: ir.Value, weight: Array, bias: Array, groups: int) -> ir.Value:
        """A convolution with this one's window, and other weights."""
        attributes = {name: item.value for name, item in self.node.attributes.items()} | {"group": groups}
        return insert(before, "Conv", [source, weight, bias], **attributes)
