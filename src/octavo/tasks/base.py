"""What every task offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.imports import load_function
from octavo.datasets.dataset import Sample
from octavo.datasets.preprocess import Placement
from octavo.tasks.prediction import Prediction
from octavo.tasks.statistics import Statistic

Array = NDArray[Any]
Outputs = Mapping[str, Array]  # one image's, each with its batch axis of 1
Answer = TypeVar("Answer")


class Tally(ABC, Generic[Answer]):
    """One model's scores as images stream past. It keeps a few numbers an image, never the outputs."""

    def against_label(self, answer: Answer, sample: Sample, placement: Placement) -> None:
        """Only tasks that have labels are asked."""
        raise NotImplementedError

    @abstractmethod
    def against_reference(self, answer: Answer, reference: Answer) -> float:
        """Returns how much this answer changed, in any unit in which more is worse and 0 is not at all."""

    @abstractmethod
    def statistics(self) -> dict[str, Statistic]:
        """By metric name, whatever could be measured from what was added."""

    def per_class(self) -> dict[int, float]:
        return {}

    def per_output(self) -> dict[str, float]:
        return {}

    def class_offset(self) -> int | None:
        """A number that, added to each label, makes the labels fit the answers far better."""
        return None


class Task(ABC, Generic[Answer]):
    """`metric` needs labels, and `closeness` a reference model. `decoders` are the built-in values of `decode`."""

    metric: ClassVar[str | None] = None
    closeness: ClassVar[str]
    decoders: ClassVar[Collection[str]] = ()
    needs_decoder: ClassVar[bool] = False

    def __init__(self, spec: Spec, base: Path) -> None:
        assert spec.preprocess.size, "a resolved spec has its size"
        self.spec = spec
        self.size = spec.preprocess.size
        self.own: Callable[..., Any] | None = None
        if spec.decode and ":" in spec.decode:
            self.own = load_function(spec.decode, base, "decode")
        elif (spec.decode or self.needs_decoder) and spec.decode not in self.decoders:
            raise OctavoError(
                f"decode: the task {spec.task} takes {', '.join([*self.decoders, 'your own module:function'])}; "
                f'received "{spec.decode or ""}"{did_you_mean(spec.decode or "?", self.decoders)}'
            )

    @abstractmethod
    def decode(self, outputs: Outputs) -> Answer:
        """Coordinates are in the input's pixels."""

    @abstractmethod
    def tally(self) -> Tally[Answer]: ...

    @abstractmethod
    def explain(self, answer: Answer, image: str, placement: Placement, classes: Sequence[str]) -> Prediction:
        """The answer as a user wants it, in the image's own pixels."""

    def has_label(self, sample: Sample) -> bool:
        return False

    def class_count(self, answer: Answer) -> int | None:
        return None

    def picture(self, answer: Answer) -> Image.Image | None:
        """The answer itself, where it is an image."""
        return None

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        """The distance from the reference, in the unit of `quant.max_error`."""
        return statistics[self.closeness].value

    def call_own(self, outputs: Outputs) -> Any:
        assert self.own
        try:
            return self.own(list(outputs.values()))
        except Exception as error:  # the user's code may raise anything
            raise OctavoError(
                f"decode: {self.spec.decode} raised {type(error).__name__}: {error}. "
                f"It is given one argument, the list of one image's outputs: {shapes(list(outputs.values()))}."
            ) from error

    def own_array(self, outputs: Outputs, columns: int | None, expected: str) -> Array:
        """What the user's decoder returns, as rows of `columns` numbers or as one flat row."""
        returned = self.call_own(outputs)
        try:
            values = np.asarray([] if returned is None else returned, np.float32)
            if columns is None or not values.size or values.shape[-1] == columns:
                return values.reshape(-1, columns) if columns else values.ravel()
            received = f"the shape {list(values.shape)}"
        except (ValueError, TypeError, IndexError):
            received = f"a {type(returned).__name__}"
        raise OctavoError(f"decode: expected {self.spec.decode} to return {expected}, received {received}.")


def shapes(arrays: Sequence[Array]) -> str:
    return ", ".join(str(list(array.shape)) for array in arrays)


def class_name(classes: Sequence[str], index: int) -> str:
    return classes[index] if 0 <= index < len(classes) else str(index)
