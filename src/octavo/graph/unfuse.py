"""Writes ONNX Runtime's fused `com.microsoft` nodes as standard operators."""

import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.core.errors import OctavoError
from octavo.graph.tape import Tape
from octavo.graph.walk import opset


class _Expansion(Tape):
    """The standard nodes that stand for one fused node."""

    def __init__(self, node: ir.Node, graph: ir.Graph, version: int) -> None:
        super().__init__(graph, str(node.outputs[0].name))
        self.node, self.version = node, version
        self.attributes: dict[str, Any] = {name: attribute.value for name, attribute in node.attributes.items()}

    def biased(self) -> ir.Value | None:
        x, *bias = (value for value in self.node.inputs if value is not None)
        return self.add("Add", x, *bias) if bias else x


def _conv(e: _Expansion) -> ir.Value:
    activation, parameters = e.attributes.pop("activation", None), e.attributes.pop("activation_params", ())
    y = e.add("Conv", *e.node.inputs[:3], **e.attributes)
    if len(e.node.inputs) > 3 and e.node.inputs[3] is not None:
        y = e.add("Add", y, e.node.inputs[3])
    if activation == "Clip" and e.version >= 11:
        return e.add("Clip", y, *parameters)
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    return e.add(activation, y, **dict(zip(names, parameters, strict=False))) if activation else y


def _gemm(e: _Expansion) -> ir.Value:
    own = {name: value for name, value in e.attributes.items() if not name.startswith("activation")}
    rest = {name.removeprefix("activation_"): value for name, value in e.attributes.items() if name not in own}
    y = e.add("Gemm", *e.node.inputs, **own)
    return e.add(rest.pop("activation"), y, **rest) if "activation" in rest else y


def _matmul(e: _Expansion) -> ir.Value:
    operands = []
    for value, side in zip(e.node.inputs, "AB", strict=True):
        if e.attributes.get(f"transBatch{side}") or e.attributes.get(f"trans{side}"):
            if value is None or value.shape is None:
                raise _unknown([e.node])
            axes = list(range(len(value.shape)))
            if e.attributes.get(f"transBatch{side}"):
                axes = [*axes[1:-1], 0, axes[-1]]
            if e.attributes.get(f"trans{side}"):
                axes[-2:] = axes[-2:][::-1]
            value = e.add("Transpose", value, perm=axes)
        operands.append(value)
    return e.add("Mul", e.add("MatMul", *operands), e.attributes.get("alpha", 1.0))


def _gelu(e: _Expansion) -> ir.Value:
    x = e.biased()
    return e.add("Mul", e.add("Mul", x, e.add("Add", e.add("Erf", e.add("Div", x, math.sqrt(2))), 1.0)), 0.5)


def _fast_gelu(e: _Expansion) -> ir.Value:
    x = e.biased()
    inner = e.add("Mul", e.add("Add", x, e.add("Mul", e.add("Pow", x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return e.add("Mul", e.add("Mul", x, e.add("Add", e.add("Tanh", inner), 1.0)), 0.5)


def _quick_gelu(e: _Expansion) -> ir.Value:
    x = e.node.inputs[0]
    return e.add("Mul", x, e.add("Sigmoid", e.add("Mul", x, e.attributes.get("alpha", 1.702))))


_EXPANSIONS: dict[str, Callable[[_Expansion], ir.Value]] = {
    "FusedConv": _conv,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "Gelu": _gelu,
    "BiasGelu": _gelu,
    "FastGelu": _fast_gelu,
    "QuickGelu": _quick_gelu,
}


def unfuse(model: ir.Model) -> bool:
    foreign = [node for node in model.graph.all_nodes() if node.domain]
    if unknown := [node for node in foreign if node.domain != "com.microsoft" or node.op_type not in _EXPANSIONS]:
        raise _unknown(unknown)
    for node in foreign:
        assert isinstance(node.graph, ir.Graph)
        expansion = _Expansion(node, node.graph, opset(model))
        result = _EXPANSIONS[node.op_type](expansion)
        expansion.nodes[0].name = node.name
        ir.convenience.replace_nodes_and_values(node.graph, node, [node], expansion.nodes, node.outputs, [result])
    common.RemoveUnusedOpsetsPass()(model)
    return bool(foreign)


def _unknown(nodes: list[ir.Node]) -> OctavoError:
    operators = ", ".join(sorted({f"{node.domain}.{node.op_type}" for node in nodes}))
    return OctavoError(
        f'the model uses operators outside the ONNX standard: {operators}, first in "{nodes[0].name}". '
        'Give the file as it was before a runtime optimized it, or cut before that node with "outputs:".'
    )
