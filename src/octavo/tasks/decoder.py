"""From one sample's outputs to its answer, by a built-in decoder or by the user's own function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import numpy as np

from octavo.config.spec import Reading, Spec
from octavo.core.arrays import Array, Outputs, shapes, within_unit
from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.imports import load_function
from octavo.metrics.accumulator import Answer
from octavo.tasks.recogniser import ModelInfo

if TYPE_CHECKING:
    from octavo.graph.postprocess import Postprocess

Post: TypeAlias = "Postprocess"  # by name, since checking a spec imports every task, and should not import ONNX
Postprocessor = Callable[[Post], bool]


class Misread(OctavoError):
    """The decoder doesn't fit the model's outputs."""


def is_own(decode: str | None) -> bool:
    """Whether this value of `decode` names a function of the user's, as module:function."""
    return ":" in (decode or "")


class Decoder(ABC, Generic[Answer]):
    """Reads the outputs of one model. How it does is settled when it is made, and never by a sample's values."""

    assumed: tuple[str, ...] = ()  # the keys of `reading` that rest on little evidence, and are shown to the user
    gives_ids = False  # whether its class numbers are a data set's own ids, with 0 for the background

    def __init__(self, spec: Spec, model: ModelInfo) -> None:
        self.spec = spec
        for name in spec.reading.outputs:
            if name not in model.values:
                raise Misread(
                    f'reading.outputs: no output "{name}"{did_you_mean(name, model.values)} '
                    f"The model gives {_listed(model.values)}."
                )
        self.reading = self.settle(spec.reading, model)

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        """Fills in what `stated` leaves out. Raises `misfit` or `ambiguous` where no reading fits, or several do."""
        return stated

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of an image input."""
        assert self.spec.preprocess.size, "the resolved spec of an image model has its size"
        return self.spec.preprocess.size

    @abstractmethod
    def decode(self, outputs: Outputs) -> Answer:
        """Coordinates are in the input's pixels."""

    def fault(self, outputs: Outputs) -> str | None:
        """How a float model's outputs for a real sample contradict `reading`, and which key would put that right."""
        return None

    def output(self, outputs: Outputs) -> Array:
        """The first of those that it reads."""
        return outputs[self.reading.outputs[0]]

    def misfit(self, model: ModelInfo, expected: str) -> Misread:
        key = f"decode: {self.spec.decode}" if self.spec.decode else f"task: {self.spec.task}"
        return Misread(
            f"{key} can't read outputs of {_listed(model.values)}. It expects {expected}. Choose another decoder, "
            "give your own as decode=module:function, or set task=generic."
        )

    def ambiguous(self, model: ModelInfo, names: Sequence[str], what: str) -> Misread:
        rivals = _listed({name: model.values[name] for name in names})
        return Misread(
            f"reading.outputs: any of {rivals} could be {what}. Name those to read with -S reading.outputs=[A,B]."
        )

    def class_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The spec's names, with one for the background where the model has such a class and they leave it out."""
        return names

    def postprocessors(self) -> Sequence[Postprocessor]:
        """Ways to write `decode` into the graph, the fastest first. Each says whether it knew the model's outputs."""
        return ()

    def same_answer(self, found: Answer, expected: Answer) -> bool:
        """Whether the graph's own decoding gave what `decode` makes of the raw outputs."""
        return bool(np.allclose(np.asarray(found), np.asarray(expected), atol=0.01))


class OwnDecoder(Decoder[Answer]):
    """The user's function. A task's subclass turns what it returns into that task's answer."""

    def __init__(self, spec: Spec, model: ModelInfo, base: Path) -> None:
        self._function = load_function(str(spec.decode), base, "decode")
        super().__init__(spec, model)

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


def beyond_unit(probabilities: Array) -> str | None:
    """The fault of probabilities that are none."""
    if within_unit(probabilities):
        return None
    span = f"{probabilities.min():.3g} to {probabilities.max():.3g}"
    return f"Probabilities should lie from 0 to 1, and these go from {span}. Set reading.scores, such as to logits."


def _listed(outputs: Outputs) -> str:
    return ", ".join(f'"{name}" {list(values.shape)}' for name, values in outputs.items())
