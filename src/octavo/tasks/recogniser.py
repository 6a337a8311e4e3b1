"""How a task knows its models, where a spec doesn't name the task or the decoder."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from octavo.config.spec import ScoreKind
from octavo.core.arrays import Array, Outputs

_GIVE_LOGITS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LogSoftmax")


@dataclass(frozen=True)
class ModelInfo:
    """What a model shows of its task. `values` are its outputs for one trial run, and `properties` its metadata.

    `size` is None where the model takes no image. `classes` counts the names that it has for them.
    """

    size: tuple[int, int] | None
    values: Outputs
    anchors: tuple[tuple[float, ...], ...] | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    operators: Collection[str] = ()
    classes: int | None = None
    batch: int = 1
    last_operators: Mapping[str, str] = field(default_factory=dict)  # by output: what computed its values
    likeness: float = 0.0  # the correlation of its first output with its input, where both are pictures of one shape
    answers: bool = False  # whether the file was made with `quant.output: answers`

    @property
    def outputs(self) -> tuple[tuple[int, ...], ...]:
        """Their shapes."""
        return tuple(values.shape for values in self.values.values())

    @property
    def stated_task(self) -> str | None:
        """The task that Ultralytics' exporter wrote into the file. Its names are ours, but for "obb"."""
        return self.properties.get("task")

    def first_sample(self, output: str) -> Array:
        """An output's part for the first sample of the trial's batch, with its batch axis."""
        values = self.values[output]
        return values[:1] if values.ndim > 1 and len(values) == self.batch else values

    def score_kind(self, output: str, look_like_probabilities: object) -> ScoreKind:
        """The graph tells where the output comes from an activation or from a layer. Otherwise its values do."""
        last = self.last_operators.get(output)
        activated = last in ("Softmax", "Sigmoid") or (last not in _GIVE_LOGITS and look_like_probabilities)
        return "probabilities" if activated else "logits"


class Recogniser:
    """By default it recognises nothing, so that the task must be named."""

    def recognises(self, model: ModelInfo) -> bool:
        """Whether a model whose spec names no task has this one."""
        return False

    def doubt(self, model: ModelInfo) -> str | None:
        """For a model that may have this task, but doesn't show it: what was seen, and the key that settles it."""
        return None

    def objection(self, model: ModelInfo) -> str | None:
        """Why this task's built-in decoders would misread the model, and what to do."""
        return None

    def default_decoder(self, model: ModelInfo) -> str | None:
        return None

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        """Keys of `preprocess`, for where neither the user nor the publisher gives them."""
        return {"resize": "stretch"}


def is_row(shape: tuple[int, ...]) -> bool:
    """Whether it is one list of several numbers, whatever axes of length 1 it has."""
    return math.prod(shape) > 1 and math.prod(shape) in shape


def planes_of(output: Array, size: tuple[int, int]) -> Array | None:
    """The first image's planes, by which two axes have the input's proportions."""

    def spans_input(height: int, width: int) -> bool:
        return min(height, width) > 1 and abs(height * size[1] - width * size[0]) <= max(size)

    if output.dtype.kind not in "fiub" or output.ndim not in (3, 4):
        return None
    if spans_input(*output.shape[-2:]):
        return output[0] if output.ndim == 4 else output[:1]
    return output[0].transpose(2, 0, 1) if output.ndim == 4 and spans_input(*output.shape[1:3]) else None
