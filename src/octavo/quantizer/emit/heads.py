"""Describes the last convolutions of a written graph, so that a task can end the graph from there."""

from collections.abc import Mapping, Sequence

import numpy as np

from octavo.graph.ending import Head, IntegerWeights
from octavo.graph.exact.trace import fixed_shape
from octavo.quantizer.emit.writer import Writer
from octavo.quantizer.network.quantized import Rounded
from octavo.quantizer.network.steps import UNBOUNDED, Kind, Step
from octavo.quantizer.planning.placement import Placement


def find_heads(
    writer: Writer, steps: Sequence[Step], placement: Placement, fitted: Mapping[Step, Rounded]
) -> tuple[Head, ...]:
    heads, scheme = [], writer.scheme
    for step in steps:
        layer, shape = step.layer, fixed_shape(step.output)
        if not (step.last and layer and layer.window and shape and step.bounds == UNBOUNDED):
            continue
        name, plain_integers = (
            str(step.output.name),
            scheme.static and scheme.target.backend == "ort" and scheme.weights.signed,
        )
        if step in placement.integer and step.kind is Kind.LAYER_TO_FLOAT and plain_integers:
            rounded, params = fitted[step], writer.qparams[layer.source]
            matrix = np.ascontiguousarray(rounded.integers[0].T)
            weights = IntegerWeights(matrix, writer.level(params.zero), rounded.scales * params.scale, rounded.bias)
            heads.append(Head(name, writer.as_integers(layer.source), shape[1:], weights))
        else:
            heads.append(Head(name, writer.as_float(step.output), shape[1:]))
    return tuple(heads)
