"""What an engine returns."""

from dataclasses import dataclass

import onnx

from octavo.graph.ending import Head
from octavo.measure.layers import Layer


@dataclass(frozen=True)
class Quantized:
    """`notes` tell the user what stayed in float or was left out, and why."""

    model: onnx.ModelProto
    layers: tuple[Layer, ...] = ()
    notes: tuple[str, ...] = ()
    predicted_error: float = 0.0  # noise over signal at the outputs, as planning expects it
    placements: int = 0  # how many placements a search can choose among
    heads: tuple[Head, ...] = ()  # the last layers, for a task that puts its decoding in the graph
