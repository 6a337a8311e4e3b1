"""Where error is measured while quantizing, and along which random directions.

The spec says which outputs are read, and the task what counts as error in them. The mean square of a change along its
directions is the relative error, so one backward pass from them estimates every tensor's share of it
(Hutchinson, 1989).
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.edit import Array, made_by, operand
from octavo.graph.walk import downstream, reads
from octavo.tasks import task_named

LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU"})


def directions(
    spec: Spec, graph: ir.Graph, tensors: Mapping[ir.Value, Array], random: np.random.Generator
) -> dict[ir.Value, Array]:
    """`tensors` holds what the graph computed for one sample. The result is empty where no output depends on it."""
    task = task_named(spec.task)
    outputs = {str(value.name): value for value in graph.outputs}
    scored = [name for name in outputs if name in spec.reading.outputs] or list(outputs)
    seeds = []
    for value in _float_sources(graph, tensors, [outputs[name] for name in scored]):
        while task.objective.transparent_operators and (node := made_by(value, *task.objective.transparent_operators)):
            value = operand(node)
        seeds.append(value)
    seeds = list(dict.fromkeys(seeds))
    return dict(zip(seeds, task.objective.error_directions([tensors[value] for value in seeds], random), strict=True))


def _float_sources(graph: ir.Graph, tensors: Mapping[ir.Value, Array], outputs: list[ir.Value]) -> list[ir.Value]:
    """The outputs, but in place of those that have no gradient, the float tensors that they are made from.

    No gradient passes from floats to integers, as in ArgMax, TopK or NMS, nor through a sequence. Whatever is picked by
    such integers has only part of one, until a layer with weights starts afresh.
    """

    def is_float(value: ir.Value) -> bool:
        tensor = tensors.get(value)
        return isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f"

    live = downstream(graph, graph.inputs, lambda node: node.op_type not in ("Shape", "Size"))
    choices = [value for node in graph for value in node.outputs if value in live and value in tensors]
    choices = [value for value in choices if not is_float(value) and (value.uses() or value.is_graph_output())]
    after_a_layer = downstream(graph, [value for node in graph if node.op_type in LAYERS for value in node.outputs])
    behind = downstream(graph, after_a_layer.intersection(choices), lambda node: node.op_type not in LAYERS)

    sources, seen, waiting = [], set(), outputs[::-1]
    while waiting:
        value = waiting.pop()
        if value in seen or value not in live:
            continue
        seen.add(value)
        if value in behind and (node := value.producer()):
            waiting += reads(node)[::-1]
        elif is_float(value) and tensors[value].size:
            sources.append(value)
    return sources
