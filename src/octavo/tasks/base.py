"""What every task offers. A new one overrides only what differs from the defaults here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.imports import load_function
from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Metric
from octavo.metrics.statistics import Estimate, Statistic
from octavo.tasks.drawing import Canvas
from octavo.tasks.prediction import OutputSummary, Prediction

if TYPE_CHECKING:
    from octavo.graph.ending import Ending

Array = NDArray[Any]
Outputs = Mapping[str, Array]  # one sample's, each with its batch axis of 1
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Clues:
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


class Tally(ABC, Generic[Answer]):
    """One model's scores as samples stream past. It keeps a few numbers a sample, never the outputs."""

    def against_label(self, answer: Answer, sample: Sample) -> None:
        """Only tasks that have labels are asked."""
        raise NotImplementedError

    @abstractmethod
    def against_reference(self, answer: Answer, reference: Answer) -> float:
        """Returns how much this answer changed, in any unit in which more is worse and 0 is not at all."""

    @abstractmethod
    def statistics(self) -> dict[str, Statistic]:
        """By metric name, whatever could be measured from what was added."""

    def expected_drops(self, reference: Self) -> dict[str, Estimate]:
        """By metric name, the drop that the reference's own confidence in its answers predicts.

        Only the few answers that change tell labels anything, while this learns from each how close a call it was.
        `reference` is that model's tally, whose labels say how far its confidence can be trusted.
        """
        return {}

    def forecasts(self, unseen: int) -> dict[str, float]:
        """By metric name, the score against the reference to expect on new samples, where the task can tell.

        The file was fitted to all the samples but the first `unseen`.
        """
        return {}

    def per_class(self) -> dict[int, float]:
        return {}

    def per_output(self) -> dict[str, float]:
        return {}

    def class_offset(self) -> int | None:
        """A number that, added to each label, makes the labels fit the answers far better."""
        return None


class Task(ABC, Generic[Answer]):
    """Its class methods serve before there is a complete spec, and an instance serves one resolved model."""

    # The gate judges the drop in each metric `with_labels`, or where there are no labels, each one `against_float`.
    # The first that was measured ranks versions. `reported` are only shown.
    with_labels: ClassVar[tuple[Metric, ...]] = ()
    against_float: ClassVar[tuple[Metric, ...]]
    reported: ClassVar[tuple[Metric, ...]] = ()
    always_against_float: ClassVar[bool] = False  # whether the gate judges those even where there are labels
    # Without labels, `octavo evaluate` also gives these metrics, each with the value of one against the reference.
    substitutes: ClassVar[Mapping[str, str]] = {}

    decoders: ClassVar[Collection[str]] = ()  # the built-in values of `decode`
    needs_decoder: ClassVar[bool] = False
    uses_anchors: ClassVar[bool] = False
    trainable: ClassVar[bool] = False
    # Whether it also makes sense of outputs that hold infinity, or that lack the batch axis.
    reads_any_output: ClassVar[bool] = False
    # Whether its answers are places in an image, so that the model must take one.
    needs_image: ClassVar[bool] = False
    # Whether a label is one of the model's classes, to be matched by its name or number.
    labels_are_classes: ClassVar[bool] = True

    # The error of a placement is worth this much of its time: at 3, a root-mean-square error of 1% is worth 3%.
    error_trade: ClassVar[float] = 3.0
    # Whether an answer comes from a few places in the image, as a box does, and not from all of it.
    answers_are_local: ClassVar[bool] = False
    # Whether `quant.max_error` is the least that `budget_error` may be, as for dB, and not the most.
    budget_is_floor: ClassVar[bool] = False
    # Operators at the end of the graph that don't change the answer, so that error is measured ahead of them.
    transparent_operators: ClassVar[tuple[str, ...]] = ()

    # For the model card: lines of Python that print `answer`, which is a `Prediction` as a dict.
    printing: ClassVar[str] = (
        'for output in answer["outputs"]:\n    print(output["name"], output["shape"], output["mean"])'
    )
    columns: ClassVar[tuple[str, ...]] = ("prediction", "min", "mean", "max")  # of `rows`

    def __init__(self, spec: Spec, base: Path) -> None:
        self.spec = spec
        self.own: Callable[..., Any] | None = None
        if spec.decode and ":" in spec.decode:
            self.own = load_function(spec.decode, base, "decode")
        elif (spec.decode or self.needs_decoder) and spec.decode not in self.decoders:
            raise OctavoError(
                f"decode: the task {spec.task} takes {', '.join([*self.decoders, 'your own module:function'])}; "
                f'received "{spec.decode or ""}"{did_you_mean(spec.decode or "?", self.decoders)}'
            )

    # Recognising a model

    @classmethod
    def recognises(cls, clues: Clues) -> bool:
        """Whether a model whose spec names no task has this one."""
        return False

    @classmethod
    def doubt(cls, clues: Clues) -> str | None:
        """For a model that may have this task, but doesn't show it: what was seen, and the key that settles it."""
        return None

    @classmethod
    def objection(cls, clues: Clues) -> str | None:
        """Why this task's built-in decoders would misread the model, and what to do."""
        return None

    @classmethod
    def default_decoder(cls, clues: Clues) -> str | None:
        return None

    @classmethod
    def default_preprocessing(cls, decoder: str | None, clues: Clues) -> dict[str, Any]:
        """Keys of `preprocess`, for where neither the user nor the publisher gives them."""
        return {"resize": "stretch"}

    # Decoding and scoring

    @classmethod
    def metrics(cls) -> tuple[Metric, ...]:
        return (*cls.with_labels, *cls.against_float, *cls.reported)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of an image input."""
        assert self.spec.preprocess.size, "the resolved spec of an image model has its size"
        return self.spec.preprocess.size

    @abstractmethod
    def decode(self, outputs: Outputs) -> Answer:
        """Coordinates are in the input's pixels."""

    @abstractmethod
    def tally(self) -> Tally[Answer]: ...

    @classmethod
    def own_labels(cls, record: Record) -> Record:
        """The record without the outlines, keypoints or mask that this task doesn't score."""
        has_more = record.outlines is not None or record.keypoints is not None or record.mask
        return replace(record, outlines=None, keypoints=None, mask=None) if has_more else record

    def has_label(self, record: Record) -> bool:
        return False

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str | None:
        return None

    def class_count(self, answer: Answer) -> int | None:
        return None

    def customary_classes(self, count: int) -> tuple[str, ...]:
        """The usual names for a model that has so many classes, and names none."""
        return ()

    # Quantizing

    @classmethod
    def scored_outputs(cls, spec: Spec, outputs: Outputs) -> list[str]:
        """The names of the outputs that `decode` reads. The quantizer spends no time on the others' accuracy."""
        return list(outputs)

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """A random direction in each float tensor, along which the mean square of a change is the relative error."""
        return [anywhere(tensor, random) for tensor in tensors]

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        """The distance from the reference, in the unit of `quant.max_error`."""
        metric = self.against_float[0]
        value = statistics[metric.name].value
        return metric.perfect - value if metric.higher_is_better else value

    # Decoding in the graph, for `quant.output: answers`. `decode` must read what these write, too.

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        """Ways to write it, the fastest first. Each says whether it knew the model's outputs."""
        return ()

    def same_answer(self, found: Answer, expected: Answer) -> bool:
        """Whether an ending gave what `decode` makes of the raw outputs."""
        return bool(np.allclose(np.asarray(found), np.asarray(expected), atol=0.01))

    # Showing an answer

    @abstractmethod
    def explain(self, answer: Answer, sample: Sample, classes: Sequence[str]) -> Prediction:
        """The answer as a user wants it, in the image's own pixels."""

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        """The answer as rows of a table, under `columns`."""
        return [[output.name, output.min, output.mean, output.max] for output in prediction.outputs or ()]

    def draw(self, canvas: Canvas, answer: Answer, prediction: Prediction, framing: Framing) -> None:
        """Puts the answer on its picture."""
        canvas.caption(prediction.brief())

    # The user's own decoder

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


def is_row(shape: tuple[int, ...]) -> bool:
    """Whether it is one list of several numbers, whatever axes of length 1 it has."""
    return math.prod(shape) > 1 and math.prod(shape) in shape


def within_unit(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Whether they all lie from 0 to 1, as probabilities do. Rounding in 8 bits may overshoot a little."""
    return np.asarray(((values >= -0.01) & (values <= 1.01)).all(axis))


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def softmax(values: Array, axis: int = -1) -> Array:
    powers = np.exp(values - values.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def class_name(classes: Sequence[str], index: int) -> str:
    return classes[index] if 0 <= index < len(classes) else str(index)


def summaries(outputs: Outputs) -> tuple[OutputSummary, ...]:
    """Each output's shape and range, for a `Prediction` of a task that has nothing better to say."""
    found = []
    for name, values in outputs.items():
        numbers = values[np.isfinite(values)].astype(np.float64) if values.dtype.kind in "fiub" else np.zeros(0)
        low, mean, high = (numbers.min(), numbers.mean(), numbers.max()) if numbers.size else (0, 0, 0)
        found.append(OutputSummary(name=name, shape=values.shape, min=low, mean=mean, max=high))
    return tuple(found)


def random_signs(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return np.asarray(random.integers(0, 2, shape, np.int8).astype(np.float32) * 2 - 1)


def anywhere(tensor: Array, random: np.random.Generator) -> Array:
    """The direction that measures noise over signal."""
    return np.asarray(random_signs(tensor.shape, random) * noise_weights(tensor), np.float32)


def noise_weights(tensor: Array) -> Array:
    """One over the root of the signal's energy, and 0 at infinite values. A constant's signal is its own size."""
    finite = np.isfinite(tensor)
    values = tensor if finite.all() else tensor[finite]
    if not values.any():
        return np.zeros(tensor.shape, np.float32)
    spread = values.std() if values.min() < values.max() else np.abs(values).max()
    return np.where(finite, 1 / np.float32(max(spread, 1e-12) * np.sqrt(values.size)), np.float32(0))
