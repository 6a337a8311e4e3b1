"""A score for each class, and its metrics: top-1 and top-5 against labels, and changed answers against float."""

from array import array
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from octavo.core.arrays import Array, softmax
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.closeness import Closeness
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import TEMPERATURES, Estimate, Share, Statistic, expected_loss

# A float model should score three times chance, which with few classes is asking too much.
TOP1 = Metric("top1", "top-1", floor=lambda classes: min(60.0, 3 * 100 / (classes or 1)))
TOP5 = Metric("top5", "top-5")
FLIPS = Metric(
    "flips",
    "changed answers",
    higher_is_better=False,
    limit=Limit("max_flips", 15.0, "The answer changes on {} of the images"),
    perfect=0,
    holds_on_stand_ins=False,  # a classifier is unsure of those crops, so its answers flip far more often there
)

LEAST_PROBABILITY = 1e-6  # so that one wrong label can't decide the temperature
MOST_LEADS = 1024  # the samples that a forecast takes
ONE_ANSWER = 0.85  # of the samples: a file that always gave that answer would keep the default limit on flips
FEWEST_TO_TELL = 10  # fewer samples may share an answer by chance
RIVALS = 5  # the classes that could take the answer


@dataclass(frozen=True)
class ClassScores:
    """`values` are as the model gives them: probabilities if `are_probabilities`, and otherwise logits."""

    values: Array
    are_probabilities: bool = False

    @cached_property
    def probabilities(self) -> Array:
        return self.values if self.are_probabilities else softmax(self.values.astype(np.float64))

    @property
    def best(self) -> int:
        return int(self.values.argmax())

    def log_probabilities(self) -> Array:
        return np.asarray(np.log(self.probabilities.clip(1e-30)))

    def tempered(self) -> Array:
        """The probabilities at each of TEMPERATURES. A higher one makes the model less sure."""
        return softmax(self.log_probabilities() / TEMPERATURES[:, None])


class TopK(Accumulator[ClassScores]):
    def __init__(self) -> None:
        self._labels, self._answers, self._ranks, self._flips = array("i"), array("i"), array("i"), array("b")
        self._closeness = Closeness(alike=True)
        self._reference_answers = Counter[int]()
        self._leads = array("f")  # for each sample: the float answer's lead over its rivals, and how that changed
        # For each temperature: the labels' total log loss, and what each changed answer gave up in probability.
        self._log_loss, self._given_up = np.zeros(len(TEMPERATURES)), array("d")

    def against_label(self, answer: ClassScores, sample: Sample) -> None:
        label = sample.record.label
        assert label is not None
        self._labels.append(label)
        self._answers.append(answer.best)
        if label >= len(answer.values):  # An earlier champion is scored on classes that came after it.
            self._ranks.append(np.iinfo(np.int32).max)
            return
        scores, own = answer.values, answer.values[label]
        self._log_loss -= np.log(answer.tempered()[:, label] + LEAST_PROBABILITY)
        # A tie goes to the lower class, as argmax has it.
        self._ranks.append(int((scores > own).sum() + (scores[:label] == own).sum()))

    def against_reference(self, answer: ClassScores, reference: ClassScores) -> float:
        self._closeness.add_pair(answer.values, reference.values)
        flipped = answer.best != reference.best
        self._flips.append(flipped)
        self._reference_answers[reference.best] += 1
        if len(self._flips) <= MOST_LEADS:
            best = np.resize(np.argsort(-reference.values, kind="stable")[:RIVALS][1:], RIVALS - 1)
            before, after = reference.log_probabilities(), answer.log_probabilities()
            lead, new = (x[reference.best] - x[best] for x in (before, after))
            self._leads.extend([*lead, *(new - lead)])
        if flipped:
            shares = reference.tempered()
            self._given_up.extend(shares[:, reference.best] - shares[:, answer.best])
        return flipped + float(np.abs(answer.probabilities - reference.probabilities).sum()) / 2

    def statistics(self) -> dict[str, Statistic]:
        ranks = np.array(self._ranks)
        labelled = {TOP1.name: Share(ranks < 1), TOP5.name: Share(ranks < 5)} if len(ranks) else {}
        flips = {FLIPS.name: Share(np.array(self._flips, bool))} if self._flips else {}
        return {**labelled, **flips, **self._closeness.statistics()}

    def expected_drops(self, reference: "TopK") -> dict[str, Estimate]:
        """Without labels, the probabilities are taken as they are."""
        if not self._flips:
            return {}
        best = reference._log_loss.argmin() if reference._labels else len(TEMPERATURES) // 2
        losses = np.array(self._given_up).reshape(-1, len(TEMPERATURES))[:, best]
        return {TOP1.name: expected_loss(np.pad(losses, (0, len(self._flips) - len(losses))))}

    def forecasts(self, unseen: int) -> dict[str, float]:
        """A few dozen samples count flips badly. But noise has little to do with how close a call was, so each unseen
        sample's noise can be tried on every sample's leads.
        """
        leads, changes = np.array(self._leads).reshape(-1, 2, RIVALS - 1).swapaxes(0, 1)
        flips = (leads[:, None] + changes[:unseen] < 0).any(axis=2)
        return {FLIPS.name: 100 * float(flips.mean())} if flips.size else {}

    def per_class(self) -> dict[int, float]:
        labels, right = np.array(self._labels), np.array(self._ranks) < 1
        return {label: Share(right[labels == label]).value for label in np.unique(labels).tolist()}

    def class_counts(self) -> Counter[int]:
        return Counter(self._labels)

    def reference_gives_one_answer(self) -> bool:
        return is_one_answer(self._reference_answers)


def is_one_answer(counts: Counter[Any]) -> bool:
    """Whether nearly all samples got the same one of the answers that are counted."""
    return counts.total() >= FEWEST_TO_TELL and max(counts.values()) >= ONE_ANSWER * counts.total()
