"""A vector for each image, scored by its cosine with the reference's, or by whether its nearest neighbour is alike."""

import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import Estimate, Mean, Share, Statistic
from octavo.tasks.base import Array, Clues, Outputs, Tally, Task, class_name, is_row, random_signs, shapes
from octavo.tasks.closeness import SQNR, Closeness, incomparable
from octavo.tasks.drawing import Canvas
from octavo.tasks.prediction import Prediction

NEIGHBOUR = Metric("nearest_top1", "nearest neighbour's top-1")
COSINE = Metric(
    "cosine",
    "cosine",
    unit="",
    decimals=4,
    limit=Limit("min_cosine", 0.98, "The mean cosine with the float model's vectors is {}"),
    perfect=1,
    tolerance=0.999,
)

NAMED_AS_ONE = re.compile("embed|pooler|descriptor|^feat(ure)?s?$", re.IGNORECASE)
ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Cosine(Statistic):
    """Its interval is that of the distance from 1, which is never negative."""

    distances: Array

    @property
    def value(self) -> float:
        return 1 - float(self.distances.mean())

    def estimate(self) -> Estimate:
        distance = Mean(self.distances).estimate()
        return Estimate(value=self.value, low=max(1 - distance.high, -1), high=1 - distance.low)


class Vectors(Tally[Array]):
    """With labels it keeps the answers, unlike other tallies: any of them may be a later one's neighbour."""

    def __init__(self) -> None:
        self._distances, self._labels, self._vectors = array("d"), array("i"), bytearray()
        self._closeness = Closeness(alike=True)

    def against_label(self, answer: Array, sample: Sample) -> None:
        assert sample.record.label is not None
        self._labels.append(sample.record.label)
        self._vectors += _unit(answer).astype(np.float32).tobytes()

    def against_reference(self, answer: Array, reference: Array) -> float:
        if answer.shape != reference.shape:
            raise incomparable([answer], [reference])
        self._closeness.against_reference({"vector": answer}, {"vector": reference})
        same = np.array_equal(answer, reference)
        self._distances.append(0.0 if same else max(1 - float(_unit(answer) @ _unit(reference)), 0))
        return self._distances[-1]

    def statistics(self) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {NEIGHBOUR.name: Share(self._hits())} if self._labels else {}
        if self._distances:
            statistics |= {COSINE.name: Cosine(np.array(self._distances))} | self._closeness.statistics()
        return statistics

    def per_class(self) -> dict[int, float]:
        labels, hits = np.array(self._labels), self._hits()
        return {label: Share(hits[labels == label]).value for label in np.unique(labels).tolist()}

    def _hits(self) -> Array:
        """Whether each image's nearest other image has its label."""
        labels, hits = np.array(self._labels), np.zeros(len(self._labels), bool)
        for start in range(0, len(labels) if len(labels) > 1 else 0, ROWS_AT_ONCE):
            vectors, rows = (
                np.frombuffer(self._vectors, np.float32).reshape(len(labels), -1),
                slice(start, start + ROWS_AT_ONCE),
            )
            cosines = vectors[rows] @ vectors.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            hits[rows] = labels[cosines.argmax(axis=1)] == labels[rows]
        return hits


class Embed(Task[Array]):
    with_labels = (NEIGHBOUR,)
    against_float = (COSINE,)
    reported = (SQNR,)
    labels_are_classes = False  # they only say which images belong together
    always_against_float = True  # a vector also has to match those that the float model has stored already
    printing = 'print(answer["vector"])'
    columns = ("label", "vector")

    @classmethod
    def recognises(cls, clues: Clues) -> bool:
        """A row that is named as an embedding, or that has the length 1, which no classifier's scores have."""
        rows = {name: x for name, x in clues.values.items() if x.shape[:1] == (clues.batch,) and is_row(x.shape[1:])}
        if clues.classes or len(rows) != 1:
            return False
        ((name, values),) = rows.items()
        normalised = len(clues.values) == 1 and values.min() < 0 and abs(np.linalg.norm(values[0].ravel()) - 1) < 1e-3
        return bool(normalised or NAMED_AS_ONE.search(name))

    @classmethod
    def default_preprocessing(cls, decoder: str | None, clues: Clues) -> dict[str, Any]:
        return {"resize": "center_crop"}

    def decode(self, outputs: Outputs) -> Array:
        if self.own:
            return self.own_array(outputs, None, "one vector")
        if (name := _vector_among(outputs)) is None:
            raise OctavoError(
                f"task: embed reads one vector an image, but this model gives {shapes(list(outputs.values()))}. "
                'Set "task: generic", or "decode: module:function".'
            )
        return _pooled(outputs[name][:1].astype(np.float32)).ravel()

    def tally(self) -> Vectors:
        return Vectors()

    def has_label(self, record: Record) -> bool:
        return record.label is not None

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str | None:
        return None if record.label is None else class_name(classes, record.label)

    @classmethod
    def scored_outputs(cls, spec: Spec, outputs: Outputs) -> list[str]:
        return [name] if (name := _vector_among(outputs)) else list(outputs)

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Noise over the vector's length, in the places that the vector is taken from."""
        directions = []
        for tensor in tensors:
            vectors, direction = _pooled(np.atleast_2d(tensor)), np.zeros_like(np.atleast_2d(tensor))
            signs = random_signs(vectors.shape, random) / max(np.linalg.norm(vectors), 1e-12)
            if direction.size == signs.size:
                direction[:] = signs.reshape(direction.shape)
            elif direction.ndim == 3:
                direction[:, 0] = signs
            else:
                direction.T[:] = signs.T * signs.size / direction.size
            directions.append(direction.reshape(tensor.shape))
        return directions

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        return 1 - statistics[COSINE.name].value

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, vector=tuple(answer.tolist()))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[label, f"[{', '.join(f'{value:.6g}' for value in prediction.vector or ())}]"]]

    def draw(self, canvas: Canvas, answer: Array, prediction: Prediction, framing: Framing) -> None:
        """The vector as a strip along the bottom, red where it is positive and blue where it is negative."""
        strength = (answer / max(2 * answer.std(), 1e-12)).clip(-1, 1)
        colours = 255 * (1 - np.stack([(-strength).clip(0), abs(strength), strength.clip(0)], axis=1))
        width, height = canvas.image.size
        strip = Image.fromarray(colours[None].astype(np.uint8)).resize(
            (width, height // 8 + 1), Image.Resampling.NEAREST
        )
        canvas.image.paste(strip, (0, height - strip.height))


def _vector_among(outputs: Outputs) -> str | None:
    """The first output that is a row, or else the first that holds tokens or feature maps."""
    floats = {name: x for name, x in outputs.items() if x.dtype.kind == "f" and x.ndim > 1 and x[0].size > 1}
    return min(floats, key=lambda name: not is_row(floats[name].shape[1:]), default=None)


def _pooled(output: Array) -> Array:
    """A vector for each image: of tokens the first, which is the class token, and of feature maps their mean."""
    if output.ndim == 2 or is_row(output.shape[1:]):
        return output.reshape(len(output), -1)
    return output[:, 0] if output.ndim == 3 else np.asarray(output.mean(axis=tuple(range(2, output.ndim))))


def _unit(vector: Array) -> Array:
    return np.asarray(vector / max(np.linalg.norm(vector.astype(np.float64)), 1e-30), np.float64)
