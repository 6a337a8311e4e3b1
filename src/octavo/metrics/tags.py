"""Scores of a model that gives several labels an image: mean average precision, and agreement with the reference."""

from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np

from octavo.core.arrays import Array
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.classification import is_one_answer
from octavo.metrics.closeness import Closeness
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import MeanOverClasses, PooledShare, Statistic

TAG_MAP = Metric("map", "mAP", floor=lambda classes: 5.0)
TAG_AGREEMENT = Metric(
    "tag_agreement",
    "agreement of the tags",
    limit=Limit("min_tag_agreement", 85.0, "Of the tags that either model gives, both give {}"),
    tolerance=95,
    holds_on_stand_ins=False,
    when_unknown="The float model gives these images no tag. Check the preprocessing and the decoder.",
)

PRESENT = 0.5  # the probability from which an image has a tag


@dataclass(frozen=True)
class RankingPrecision(MeanOverClasses):
    """In percent, the mean over the tags that occur of the precision at each image that has the tag.

    That is average precision without interpolation, as scikit-learn has it. Both arrays have a row for each image.
    """

    scores: Array
    truth: Array
    samples: int

    def by_class(self, weights: Array) -> dict[int, Array]:
        found = {}
        for tag in np.flatnonzero(self.truth.any(axis=0)).tolist():
            order = np.argsort(-self.scores[:, tag], kind="stable")
            falling, hits, counted = -self.scores[order, tag], self.truth[order, tag], weights[:, order]
            # Images of equal score, which 8 bits make common, pass a threshold together.
            ends = np.searchsorted(falling, falling[hits], side="right") - 1
            true = (counted * hits).cumsum(axis=1, dtype=np.float64)
            precision = true[:, ends] / np.maximum(counted.cumsum(axis=1)[:, ends], 1)
            images = np.where(true[:, -1] > 0, true[:, -1], np.nan)
            found[tag] = 100 * (precision * counted[:, hits]).sum(axis=1) / images
        return found


class TagScores(Accumulator[Array]):
    """An answer is each tag's probability. With labels it keeps them, since precision ranks all the images."""

    def __init__(self) -> None:
        self._scores: list[Array] = []
        self._truth: list[Array] = []
        self._shared, self._given = array("d"), array("d")
        self._closeness, self._reference_answers = Closeness(alike=True), Counter[bytes]()

    def against_label(self, answer: Array, sample: Sample) -> None:
        self._scores.append(answer)
        self._truth.append(np.isin(np.arange(len(answer)), sample.record.tags or ()))

    def against_reference(self, answer: Array, reference: Array) -> float:
        self._closeness.add_pair(answer, reference)
        ours, theirs = answer >= PRESENT, reference >= PRESENT
        self._reference_answers[np.packbits(theirs).tobytes()] += 1
        self._shared.append((ours & theirs).sum())
        self._given.append((ours | theirs).sum())
        return float((ours != theirs).sum() + np.abs(answer - reference).max())

    def statistics(self) -> dict[str, Statistic]:
        found: dict[str, Statistic] = {TAG_MAP.name: self._precision()} if self._truth else {}
        if self._given:
            found[TAG_AGREEMENT.name] = PooledShare(np.array(self._shared), np.array(self._given))
        return found | self._closeness.statistics()

    def reference_gives_one_answer(self) -> bool:
        return is_one_answer(self._reference_answers)

    def per_class(self) -> dict[int, float]:
        return self._precision().per_class if self._truth else {}

    def class_counts(self) -> dict[int, int]:
        return dict(enumerate(np.sum(self._truth, axis=0).tolist())) if self._truth else {}

    def _precision(self) -> RankingPrecision:
        return RankingPrecision(np.array(self._scores), np.array(self._truth), len(self._truth))
