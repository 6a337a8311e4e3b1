"""One class an image."""

from array import array
from collections.abc import Sequence

import numpy as np

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Sample
from octavo.datasets.preprocess import Placement
from octavo.tasks.base import Array, Outputs, Tally, Task, class_name, shapes
from octavo.tasks.generic import Closeness
from octavo.tasks.prediction import Label, Prediction
from octavo.tasks.statistics import Share, Statistic


def probabilities(scores: Array) -> Array:
    """The scores themselves if the model ends in a softmax, and otherwise their softmax."""
    if scores.min() >= 0 and abs(scores.sum() - 1) < 0.05:
        return scores
    powers = np.exp(scores.astype(np.float64) - scores.max())
    return np.asarray(powers / powers.sum())


class Answers(Tally[Array]):
    def __init__(self) -> None:
        self._labels, self._answers, self._ranks, self._flips = array("i"), array("i"), array("i"), array("b")
        self._closeness = Closeness()

    def against_label(self, answer: Array, sample: Sample, placement: Placement) -> None:
        assert sample.label is not None
        own = answer[sample.label]
        self._labels.append(sample.label)
        self._answers.append(int(answer.argmax()))
        # A tie goes to the lower class, as argmax has it.
        self._ranks.append(int((answer > own).sum() + (answer[: sample.label] == own).sum()))

    def against_reference(self, answer: Array, reference: Array) -> float:
        self._closeness.against_reference({"scores": answer}, {"scores": reference})
        flipped = bool(answer.argmax() != reference.argmax())
        self._flips.append(flipped)
        return flipped + float(np.abs(probabilities(answer) - probabilities(reference)).sum()) / 2

    def statistics(self) -> dict[str, Statistic]:
        ranks = np.array(self._ranks)
        labelled: dict[str, Statistic] = {"top1": Share(ranks < 1), "top5": Share(ranks < 5)} if len(ranks) else {}
        flips: dict[str, Statistic] = {"flips": Share(np.array(self._flips, bool))} if self._flips else {}
        return labelled | flips | self._closeness.statistics()

    def per_class(self) -> dict[int, float]:
        labels, right = np.array(self._labels), np.array(self._ranks) < 1
        return {label: Share(right[labels == label]).value for label in np.unique(labels).tolist()}

    def class_offset(self) -> int | None:
        gaps = np.array(self._answers) - np.array(self._labels)
        fits = {offset: int((gaps == offset).sum()) for offset in (0, -1, 1)}
        best = max(fits, key=fits.__getitem__)
        varied = len(set(np.array(self._labels)[gaps == best].tolist())) > 2
        return best if varied and fits[best] >= max(5, len(gaps) / 4, 3 * fits[0]) else None


class Classify(Task[Array]):
    metric = "top1"
    closeness = "flips"

    def decode(self, outputs: Outputs) -> Array:
        """The first output that is a row of scores, preferring one as long as the list of classes."""
        if self.own:
            rows = [self.own_array(outputs, None, "one score a class")]
        else:
            rows = [values.ravel() for values in outputs.values() if values.size == max(values.shape, default=0)]
        rows = sorted((row for row in rows if row.size > 1), key=lambda row: row.size != len(self.spec.classes or ()))
        if not rows:
            raise OctavoError(
                f"task: a classifier gives one score for each of two classes or more, but this model gives "
                f'{shapes(list(outputs.values()))}. Set "task: generic", or "decode: module:function".'
            )
        return rows[0].astype(np.float32)

    def tally(self) -> Answers:
        return Answers()

    def has_label(self, sample: Sample) -> bool:
        return sample.label is not None

    def class_count(self, answer: Array) -> int:
        return len(answer)

    def explain(self, answer: Array, image: str, placement: Placement, classes: Sequence[str]) -> Prediction:
        shares, best = probabilities(answer), np.argsort(-answer, kind="stable")[:5].tolist()
        labels = (Label(label=class_name(classes, index), index=index, score=shares[index]) for index in best)
        return Prediction(image=image, labels=tuple(labels))
