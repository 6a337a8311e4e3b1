"""What every task's running scores offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, Self, TypeVar

from octavo.datasets.sample import Sample
from octavo.metrics.statistics import Estimate, Statistic

Answer = TypeVar("Answer")


class Accumulator(ABC, Generic[Answer]):
    """One model's scores as samples stream past. It keeps a few numbers a sample, never the outputs."""

    def start(self, sample: Sample) -> None:
        """Is called before each sample's answers are added, with the reference model's own input."""

    def against_label(self, answer: Answer, sample: Sample) -> None:
        """Scores an answer by its sample's labels. Only a task that has labels needs it."""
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
        `reference` is that model's accumulator, whose labels say how far its confidence can be trusted.
        """
        return {}

    def forecasts(self, unseen: int) -> dict[str, float]:
        """By metric name, the score against the reference to expect on new samples, where the task can tell.

        The file was fitted to all the samples but the first `unseen`.
        """
        return {}

    def per_class(self) -> dict[int, float]:
        return {}

    def class_counts(self) -> Mapping[int, int]:
        """How many images or objects each score of `per_class` rests on."""
        return {}

    def per_output(self) -> dict[str, float]:
        return {}

    def reference_gives_one_answer(self) -> bool:
        """Whether a file could agree with the reference by giving every sample the same answer."""
        return False
