"""From one sample's outputs to its answer, by a built-in decoder or by the user's own function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from octavo.config.spec import Spec
from octavo.core.arrays import Array, Outputs, shapes
from octavo.core.errors import OctavoError
from octavo.core.imports import load_function
from octavo.metrics.accumulator import Answer
from octavo.tasks.recogniser import ModelInfo

if TYPE_CHECKING:
    from octavo.graph.ending import Ending


def is_own(decode: str | None) -> bool:
    """Whether this value of `decode` names a function of the user's, as module:function."""
    return ":" in (decode or "")


class Decoder(ABC, Generic[Answer]):
    """Reads the outputs of one model. `model` holds what that gave for one trial run."""

    def __init__(self, spec: Spec, model: ModelInfo) -> None:
        self.spec = spec

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of an image input."""
        assert self.spec.preprocess.size, "the resolved spec of an image model has its size"
        return self.spec.preprocess.size

    @abstractmethod
    def decode(self, outputs: Outputs) -> Answer:
        """Coordinates are in the input's pixels."""

    def class_count(self, answer: Answer) -> int | None:
        return None

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        """Ways to write `decode` into the graph, the fastest first. Each says whether it knew the model's outputs."""
        return ()

    def same_answer(self, found: Answer, expected: Answer) -> bool:
        """Whether the graph's own decoding gave what `decode` makes of the raw outputs."""
        return bool(np.allclose(np.asarray(found), np.asarray(expected), atol=0.01))


class OwnDecoder(Decoder[Answer]):
    """The user's function. A task's subclass turns what it returns into that task's answer."""

    def __init__(self, spec: Spec, model: ModelInfo, base: Path) -> None:
        super().__init__(spec, model)
        self._function = load_function(str(spec.decode), base, "decode")

    def call(self, outputs: Outputs) -> Any:
        try:
            return self._function(list(outputs.values()))
        except Exception as error:  # the user's code may raise anything
            raise OctavoError(
                f"decode: {self.spec.decode} raised {type(error).__name__}: {error}. "
                f"It is given one argument, the list of one image's outputs: {shapes(outputs.values())}."
            ) from error

    def array(self, outputs: Outputs, columns: int | None, expected: str) -> Array:
        """What the function returns, as rows of `columns` numbers or as one flat row."""
        returned = self.call(outputs)
        try:
            values = np.asarray([] if returned is None else returned, np.float32)
            if columns is None or not values.size or values.shape[-1] == columns:
                return values.reshape(-1, columns) if columns else values.ravel()
            received = f"the shape {list(values.shape)}"
        except (ValueError, TypeError, IndexError):
            received = f"a {type(returned).__name__}"
        raise OctavoError(f"decode: expected {self.spec.decode} to return {expected}, received {received}.")
