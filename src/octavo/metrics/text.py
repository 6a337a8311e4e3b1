"""Scores of a text reader: the character error rate, and the share of lines that are read exactly."""

import unicodedata
from array import array
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.classification import is_one_answer
from octavo.metrics.closeness import Closeness, incomparable
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import TAIL, Estimate, Share, Statistic, ratio_of_sums

# A float model that gets three in four characters wrong has the wrong alphabet, blank or preprocessing.
CER = Metric("cer", "character error rate", higher_is_better=False, decimals=2, perfect=0, floor=lambda classes: 75.0)
# One wrong character of many loses a whole line, so this has a wider limit than the characters have.
LINE_ACCURACY = Metric("line_accuracy", "line accuracy", limit=Limit("max_line_drop", 3.0, ""))
LINE_AGREEMENT = Metric(
    "line_agreement",
    "lines that read alike",
    limit=Limit("min_line_agreement", 85.0, "The text is the float model's on {} of the lines"),
    tolerance=95,
    holds_on_stand_ins=False,  # photographs hold no lines of text
)


@dataclass(frozen=True)
class Line:
    """`scores` has a row for each step of time. Without an alphabet, `text` lists the symbols' numbers."""

    text: str
    confidence: float
    scores: Array
    has_alphabet: bool = True


@dataclass(frozen=True)
class ErrorRate(Statistic):
    """All lines' edits over all their characters, in percent. Lines are the independent draws."""

    edits: Array
    lengths: Array

    @property
    def value(self) -> float:
        return float(100 * self.edits.sum() / max(self.lengths.sum(), 1))

    def estimate(self) -> Estimate:
        found = self._interval(self.edits)
        return found.model_copy(update={"low": max(found.low, 0)})

    def drop_to(self, other: Self) -> Estimate:
        return self._interval(self.edits - other.edits)

    def _interval(self, edits: Array) -> Estimate:
        """Never narrower than one edit in each of as many lines as may hold a fault that was not seen."""
        found = ratio_of_sums(edits, self.lengths)
        unseen = 100 * (1 - (2 * TAIL) ** (1 / len(edits))) / max(self.lengths.mean(), 1)
        low, high = min(found.low, found.value - unseen), max(found.high, found.value + unseen)
        return Estimate(value=found.value, low=low, high=high)


class Lines(Accumulator[Line]):
    def __init__(self) -> None:
        self._edits, self._lengths, self._alike = array("i"), array("i"), array("b")
        self._closeness, self._reference_answers = Closeness(alike=True), Counter[str]()

    def against_label(self, answer: Line, sample: Sample) -> None:
        assert sample.record.text is not None
        if not answer.has_alphabet:
            raise OctavoError(
                "classes: the labels are texts, and the model has no alphabet. "
                "Add -S classes=FILE, with one character a line."
            )
        truth = canonical(sample.record.text)
        self._edits.append(edit_distance(canonical(answer.text), truth))
        self._lengths.append(len(truth))

    def against_reference(self, answer: Line, reference: Line) -> float:
        if answer.scores.shape[1:] != reference.scores.shape[1:]:
            raise incomparable([answer.scores], [reference.scores])
        if answer.scores.shape == reference.scores.shape:
            self._closeness.add_pair(answer.scores, reference.scores)
        self._reference_answers[reference.text] += 1
        self._alike.append(answer.text == reference.text)
        return edit_distance(answer.text, reference.text)

    def statistics(self) -> dict[str, Statistic]:
        found: dict[str, Statistic] = {}
        if self._edits:
            edits = np.array(self._edits)
            found |= {CER.name: ErrorRate(edits, np.array(self._lengths)), LINE_ACCURACY.name: Share(edits == 0)}
        if self._alike:
            found |= {LINE_AGREEMENT.name: Share(np.array(self._alike, bool)), **self._closeness.statistics()}
        return found

    def reference_gives_one_answer(self) -> bool:
        return is_one_answer(self._reference_answers)


def canonical(text: str) -> str:
    """An accented letter is one character, whether it was saved as one or as two."""
    return unicodedata.normalize("NFC", text)


def edit_distance(first: str, second: str) -> int:
    """The fewest characters to insert, delete or replace (Levenshtein, 1966)."""
    costs = list(range(len(second) + 1))
    for row, ours in enumerate(first, 1):
        above, costs = costs, [row]
        for column, theirs in enumerate(second):
            costs.append(min(above[column] + (ours != theirs), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]
