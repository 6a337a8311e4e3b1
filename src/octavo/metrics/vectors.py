"""An embedding's metrics: its cosine with the reference's, and whether its nearest neighbour has its label."""

from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.closeness import Closeness
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import Estimate, Mean, Share, Statistic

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


class Vectors(Accumulator[Array]):
    """With labels it keeps the answers, unlike other accumulators: any of them may be a later one's neighbour."""

    def __init__(self) -> None:
        self._distances, self._labels, self._vectors = array("d"), array("i"), bytearray()
        self._closeness = Closeness(alike=True)

    def against_label(self, answer: Array, sample: Sample) -> None:
        assert sample.record.label is not None
        self._labels.append(sample.record.label)
        self._vectors += _unit(answer).astype(np.float32).tobytes()

    def against_reference(self, answer: Array, reference: Array) -> float:
        self._closeness.add_pair(answer, reference)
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

    def class_counts(self) -> Counter[int]:
        return Counter(self._labels)

    def _hits(self) -> Array:
        """Whether each image's nearest other image has its label."""
        labels, hits = np.array(self._labels), np.zeros(len(self._labels), bool)
        for start in range(0, len(labels) if len(labels) > 1 else 0, ROWS_AT_ONCE):
            vectors = np.frombuffer(self._vectors, np.float32).reshape(len(labels), -1)
            rows = slice(start, start + ROWS_AT_ONCE)
            cosines = vectors[rows] @ vectors.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            hits[rows] = labels[cosines.argmax(axis=1)] == labels[rows]
        return hits


def _unit(vector: Array) -> Array:
    return np.asarray(vector / max(np.linalg.norm(vector.astype(np.float64)), 1e-30), np.float64)
