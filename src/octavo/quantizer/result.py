"""What an engine returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from octavo.measure.layers import Layer

if TYPE_CHECKING:
    from octavo.graph.postprocess import Head


@dataclass(frozen=True)
class Quantized:
    """`notes` tell the user what stayed in float or was left out, and why."""

    content: bytes  # the file, still without Octavo's metadata
    layers: tuple[Layer, ...] = ()
    notes: tuple[str, ...] = ()
    predicted_error: float = 0.0  # noise over signal at the outputs, as planning expects it
    placements: int = 0  # how many placements a search can choose among
    heads: tuple["Head", ...] = ()  # the last layers, for a task that puts its decoding in the graph
    weight_bytes: float = 0  # what its layers' weights take, as `PlanOptions.most_weight_bytes` counts them
