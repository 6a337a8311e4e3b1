"""Cuts a graph at named tensors."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.core.errors import OctavoError, did_you_mean
from octavo.graph.shapes import infer


def tensors(model: ir.Model, names: Sequence[str]) -> list[ir.Value]:
    computed = {value.name: value for node in model.graph for value in node.outputs if value.name}
    by_node = {node.name: node.outputs[0].name for node in model.graph}
    for name in names:
        if name not in computed:
            hint = f'; that is a node, whose output is "{by_node[name]}".' if name in by_node else None
            raise OctavoError(
                f'outputs: no tensor "{name}"{hint or did_you_mean(name, computed)} "octavo inspect" lists them.'
            )
        if names.count(name) > 1:
            raise OctavoError(f'outputs: "{name}" is listed twice. List each tensor once.')
    return [computed[name] for name in names]


def cut(model: ir.Model, names: Sequence[str]) -> None:
    """Makes `names` the outputs, and drops the nodes, weights and inputs that they don't need."""
    graph, outputs = model.graph, tensors(model, names)
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    for unused in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(unused)
    infer(model)
