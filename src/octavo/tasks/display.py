"""How a task's answers are shown: as a `Prediction`, as rows of a table, and on the picture."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

import numpy as np

from octavo.core.arrays import Outputs
from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Answer
from octavo.tasks.drawing import Canvas
from octavo.tasks.prediction import OutputSummary, Prediction


class Display(ABC, Generic[Answer]):
    # For the model card: lines of Python that print `answer`, which is a `Prediction` as a dict.
    printing: str = 'for output in answer["outputs"]:\n    print(output["name"], output["shape"], output["mean"])'
    columns: tuple[str, ...] = ("prediction", "min", "mean", "max")  # of `rows`
    counted: str = "images"  # what the report counts for each class

    @abstractmethod
    def explain(self, answer: Answer, sample: Sample, classes: Sequence[str]) -> Prediction:
        """The answer as a user wants it, in the image's own pixels."""

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        """The answer as rows of a table, under `columns`."""
        return [[output.name, output.min, output.mean, output.max] for output in prediction.outputs or ()]

    def draw(self, canvas: Canvas, answer: Answer, prediction: Prediction, framing: Framing) -> None:
        """Puts the answer on its picture."""
        canvas.caption(prediction.brief())

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str | None:
        return None if record.label is None else class_name(classes, record.label)

    def customary_classes(self, count: int) -> tuple[str, ...]:
        """The usual names for a model that has so many classes, and names none."""
        return ()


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
