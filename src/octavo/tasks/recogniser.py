"""How a task knows its models, where a spec doesn't name the task or the decoder."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from octavo.core.arrays import Outputs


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

    @property
    def outputs(self) -> tuple[tuple[int, ...], ...]:
        """Their shapes."""
        return tuple(values.shape for values in self.values.values())

    @property
    def stated_task(self) -> str | None:
        """In the words of Ultralytics' exporter, which are ours but for "obb"."""
        return self.properties.get("task")


class Recogniser:
    """As it stands, it recognises nothing, so that the task must be named."""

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
