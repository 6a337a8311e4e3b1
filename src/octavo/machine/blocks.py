"""Small seeded networks of one repeated block, which between them use every kernel that the cost model knows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from octavo.graph.exact.edit import Array

REPEATS = 4  # so that the conversions at both ends count little
INPUT = "image"


class Net:
    def __init__(self, channels: int) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {INPUT: channels}

    def op(self, op: str, *inputs: str | Array, channels: int | None = None, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op, names, [name := f"{op}{len(self.nodes)}"], f"{name}_node", **attributes))
        self.channels[name] = channels or self.channels[names[0]]
        return name

    def conv(self, x: str, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> str:
        shape = (outputs, self.channels[x] // groups, kernel, kernel)
        weight = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.op("Conv", x, weight, np.full(outputs, 0.1, np.float32), channels=outputs, **window)

    def _constant(self, content: Array) -> str:
        self.constants.append(numpy_helper.from_array(content, name := f"constant{len(self.constants)}"))
        return name


Block = Callable[[Net, str], str]


@dataclass(frozen=True)
class Case:
    """A block, and the channels and the side of its input."""

    channels: int
    side: int
    block: Block

    def model(self) -> onnx.ModelProto:
        net = Net(self.channels)
        x = self.block(net, INPUT)
        for _ in range(REPEATS - 1 if net.channels[x] == self.channels else 0):
            x = self.block(net, x)
        if self.block is not _product:
            # Whatever follows the last layer stays in float, so a small layer comes last.
            x = net.op(
                "GlobalAveragePool", x if net.nodes[-1].op_type in ("Conv", "Relu") else net.conv(x, 16, stride=4)
            )
        source = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, self.shape)
        result = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [None] * (3 if self.block is _product else 4))
        graph = helper.make_graph(net.nodes, "block", [source], [result], net.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.channels, self.side, self.side)


def _bottleneck(net: Net, x: str, wide: int, kernel: int = 1, groups: int = 1) -> str:
    return net.conv(net.op("Relu", net.conv(x, wide, kernel, groups=groups)), net.channels[x])


def _depthwise(net: Net, x: str, kernel: int) -> str:
    return net.op("Relu", net.conv(x, net.channels[x], kernel, groups=net.channels[x]))


def _product(net: Net, x: str) -> str:
    width = net.channels[x]
    rows = net.op("Reshape", x, np.array([0, -1, width])) if x == INPUT else x
    return net.op("MatMul", rows, net.random.normal(0, width**-0.5, (width, width)).astype(np.float32))


def _excite(net: Net, x: str) -> str:
    return net.op("Mul", x, net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), net.channels[x])))


def _after_a_layer(net: Net, x: str, then: Block) -> str:
    return then(net, net.conv(x, net.channels[x]))


_WEIGHTLESS: tuple[Block, ...] = (
    lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),
    lambda net, x: net.op("Mul", x, net.op("HardSigmoid", x)),
    lambda net, x: net.op("Add", x, net.conv(x, net.channels[x])),
    _excite,
    lambda net, x: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda net, x: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda net, x: net.conv(net.op("Concat", x, x, axis=1, channels=2 * net.channels[x]), net.channels[x]),
)


def cases() -> Iterator[Case]:
    for channels, side in (16, 64), (32, 40), (80, 32), (128, 8), (240, 12), (480, 6):
        for kernel in 3, 5, 7:
            yield Case(channels, side, partial(_depthwise, kernel=kernel))
    narrow = (32, 128, 32), (16, 64, 16), (16, 40, 96), (24, 20, 128)
    for channels, side, wide in *narrow, (48, 12, 240), (96, 6, 480), (256, 4, 256):
        yield Case(channels, side, partial(_bottleneck, wide=wide))
    for channels, side in (16, 48), (32, 40), (64, 28), (128, 14), (256, 7), (32, 2):
        yield Case(channels, side, partial(_bottleneck, wide=channels, kernel=3))
    for groups in 8, 32:
        yield Case(128, 14, partial(_bottleneck, wide=128, kernel=3, groups=groups))
    for channels, side in (32, 96), (128, 20):
        for then in _WEIGHTLESS:
            yield Case(channels, side, partial(_after_a_layer, then=then))
    for channels, side in (64, 40), (256, 14), (768, 6), (512, 1):
        yield Case(channels, side, _product)
    small = (16, 3, 2, 96), (32, 3, 1, 96), (64, 3, 2, 96), (64, 7, 2, 96)
    for wide, kernel, stride, side in *small, (16, 6, 2, 416), (16, 3, 2, 224), (32, 3, 2, 224), (64, 3, 2, 224):
        yield Case(3, side, partial(Net.conv, outputs=wide, kernel=kernel, stride=stride))
