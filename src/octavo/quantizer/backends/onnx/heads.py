"""Describes the last convolutions of a written graph, so that a task can end the graph from there."""

import numpy as np

from octavo.graph.exact.trace import fixed_shape
from octavo.graph.postprocess import Head, IntegerWeights
from octavo.quantizer.backends.onnx.writer import Writer
from octavo.quantizer.network.steps import UNBOUNDED, Kind


def find_heads(writer: Writer) -> tuple[Head, ...]:
    network, scheme, heads = writer.network, writer.scheme, []
    plain_integers = scheme.target.backend == "ort" and scheme.weights.signed
    for step in network.steps:
        layer, shape = step.layer, fixed_shape(step.output)
        if not (step.last and layer and layer.window and shape and step.bounds == UNBOUNDED):
            continue
        name = str(step.output.name)
        if network.reads_integers(step) and step.kind is Kind.LAYER_TO_FLOAT and plain_integers:
            rounded, params = network.weights[step], writer.params[layer.source]
            matrix = np.ascontiguousarray(rounded.integers[0].T)
            weights = IntegerWeights(matrix, params.stored(params.zero), rounded.scales * params.scale, rounded.bias)
            heads.append(Head(name, writer.as_integers(layer.source), shape[1:], weights))
        else:
            heads.append(Head(name, writer.as_float(step.output), shape[1:]))
    return tuple(heads)
