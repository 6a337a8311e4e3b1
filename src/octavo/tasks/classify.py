"""One class an image."""

import math
from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Record
from octavo.datasets.labels.classes import customary_names
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import TEMPERATURES, Estimate, Share, Statistic, expected_loss
from octavo.tasks.base import Array, Clues, Outputs, Tally, Task, anywhere, class_name, is_row, shapes, softmax
from octavo.tasks.closeness import SQNR, Closeness, incomparable
from octavo.tasks.prediction import Label, Prediction

if TYPE_CHECKING:
    from octavo.graph.ending import Ending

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
SHOWN = 5  # the best classes, in an answer
RIVALS = 5  # the classes that could take the answer


def probabilities(scores: Array) -> Array:
    """The scores themselves if the model ends in a softmax, and otherwise their softmax."""
    if scores.min() >= 0 and abs(scores.sum() - 1) < 0.05:
        return scores
    return softmax(scores.astype(np.float64))


def tempered(scores: Array) -> Array:
    """The probabilities at each of TEMPERATURES. A higher one makes the model less sure."""
    return softmax(np.log(probabilities(scores).clip(1e-30)) / TEMPERATURES[:, None])


class Answers(Tally[Array]):
    def __init__(self) -> None:
        self._labels, self._answers, self._ranks, self._flips = array("i"), array("i"), array("i"), array("b")
        self._closeness = Closeness(alike=True)
        self._leads = array("f")  # for each sample: the float answer's lead over its rivals, and how that changed
        # For each temperature: the labels' total surprise, and what each changed answer gave up in probability.
        self._surprise, self._given_up = np.zeros(len(TEMPERATURES)), array("d")

    def against_label(self, answer: Array, sample: Sample) -> None:
        label = sample.record.label
        assert label is not None
        own = answer[label]
        self._surprise -= np.log(tempered(answer)[:, label] + LEAST_PROBABILITY)
        self._labels.append(label)
        self._answers.append(int(answer.argmax()))
        # A tie goes to the lower class, as argmax has it.
        self._ranks.append(int((answer > own).sum() + (answer[:label] == own).sum()))

    def against_reference(self, answer: Array, reference: Array) -> float:
        if answer.shape != reference.shape:
            raise incomparable([answer], [reference])
        self._closeness.against_reference({"scores": answer}, {"scores": reference})
        flipped = bool(answer.argmax() != reference.argmax())
        self._flips.append(flipped)
        if len(self._flips) <= MOST_LEADS:
            best = np.resize(np.argsort(-reference, kind="stable")[:RIVALS][1:], RIVALS - 1)
            before, after = (np.log(probabilities(x).clip(1e-30)) for x in (reference, answer))
            lead, new = (x[reference.argmax()] - x[best] for x in (before, after))
            self._leads.extend([*lead, *(new - lead)])
        if flipped:
            shares = tempered(reference)
            self._given_up.extend(shares[:, reference.argmax()] - shares[:, answer.argmax()])
        return flipped + float(np.abs(probabilities(answer) - probabilities(reference)).sum()) / 2

    def statistics(self) -> dict[str, Statistic]:
        ranks = np.array(self._ranks)
        labelled: dict[str, Statistic] = (
            {TOP1.name: Share(ranks < 1), TOP5.name: Share(ranks < 5)} if len(ranks) else {}
        )
        flips: dict[str, Statistic] = {FLIPS.name: Share(np.array(self._flips, bool))} if self._flips else {}
        return labelled | flips | self._closeness.statistics()

    def expected_drops(self, reference: "Answers") -> dict[str, Estimate]:
        """Without labels, the probabilities are taken as they are."""
        if not self._flips:
            return {}
        best = reference._surprise.argmin() if reference._labels else len(TEMPERATURES) // 2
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

    def class_offset(self) -> int | None:
        gaps = np.array(self._answers) - np.array(self._labels)
        fits = {offset: int((gaps == offset).sum()) for offset in (0, -1, 1)}
        best = max(fits, key=fits.__getitem__)
        varied = len(set(np.array(self._labels)[gaps == best].tolist())) > 2
        return best if varied and fits[best] >= max(5, len(gaps) / 4, 3 * fits[0]) else None


class Classify(Task[Array]):
    with_labels = (TOP1,)
    against_float = (FLIPS,)
    reported = (TOP5, SQNR)
    trainable = True
    transparent_operators = ("Softmax", "LogSoftmax", "Reshape", "Flatten", "Squeeze", "Identity")
    printing = 'for found in answer["labels"]:\n    print(found["label"], found["score"])'
    columns = ("label", "prediction", "index", "score")

    @classmethod
    def recognises(cls, clues: Clues) -> bool:
        # A text reader's steps of time come before its batch.
        return len(clues.outputs) == 1 and clues.outputs[0][:1] == (clues.batch,) and is_row(clues.outputs[0][1:])

    @classmethod
    def default_preprocessing(cls, decoder: str | None, clues: Clues) -> dict[str, Any]:
        return {"resize": "center_crop", **({"crop_fraction": 1} if clues.stated_task else {})}  # as Ultralytics crops

    def decode(self, outputs: Outputs) -> Array:
        scores = None
        if self.own:
            scores = self.own_array(outputs, None, "one score a class")
        elif name := _scores_among({name: values.shape for name, values in outputs.items()}, self.spec):
            scores = outputs[name].ravel()
        if scores is None or scores.size < 2:
            raise OctavoError(
                f"task: a classifier gives one score for each of two classes or more, but this model gives "
                f'{shapes(list(outputs.values()))}. Set "task: generic", or "decode: module:function".'
            )
        return scores.astype(np.float32)

    def tally(self) -> Answers:
        return Answers()

    def has_label(self, record: Record) -> bool:
        return record.label is not None

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str | None:
        return None if record.label is None else class_name(classes, record.label)

    def class_count(self, answer: Array) -> int:
        return len(answer)

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return customary_names(count, boxes=False)

    @classmethod
    def scored_outputs(cls, spec: Spec, outputs: Outputs) -> list[str]:
        forms = {name: values.shape[1:] if values.ndim > 1 else values.shape for name, values in outputs.items()}
        return [name] if (name := _scores_among(forms, spec)) else list(outputs)

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        return [_between_rivals(x, random) if x.ndim > 1 and x[0].size > 1 else anywhere(x, random) for x in tensors]

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        return [self._best_classes]

    def _best_classes(self, ending: "Ending") -> bool:
        """The scores of all classes stay the first output, since they cost nothing and scoring needs them."""
        if not (name := _scores_among({key: values.shape for key, values in ending.outputs.items()}, self.spec)):
            return False
        scores = ending.outputs[name].ravel()
        count, rows = min(SHOWN, len(scores)), ending.op("Reshape", name, [-1, len(scores)])
        rows = rows if probabilities(scores) is scores else ending.op("Softmax", rows)
        shares, classes = ending.ops("TopK", 2, rows, [count])
        ending.keep(name)
        ending.give("best_classes", classes, np.int64, [count])
        ending.give("best_scores", shares, np.float32, [count])
        return True

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        shares, best = probabilities(answer), np.argsort(-answer, kind="stable")[:SHOWN].tolist()
        labels = (Label(label=class_name(classes, index), index=index, score=shares[index]) for index in best)
        return Prediction(image=sample.name, labels=tuple(labels))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[label, best.label, best.index, round(best.score, 6)] for best in (prediction.labels or ())[:1]]


def _scores_among(forms: dict[str, tuple[int, ...]], spec: Spec) -> str | None:
    """The first output that is a row of scores, preferring one as long as the list of classes."""
    rows = [name for name, shape in forms.items() if is_row(shape)]
    return min(rows, key=lambda name: math.prod(forms[name]) != len(spec.classes or ()), default=None)


def _between_rivals(logits: Array, random: np.random.Generator) -> Array:
    """The gaps between the leading classes, over the spread of all. A class masked with infinity is no rival."""
    rows = logits.reshape(len(logits), -1)
    finite = np.isfinite(rows)
    rows = np.where(finite, rows, rows.min(initial=0, where=finite))
    spreads = rows.std(axis=1, keepdims=True)
    leaders = np.argsort(-rows, axis=1, kind="stable")[:, :RIVALS]
    weights = random.standard_normal(leaders.shape, np.float32)
    weights -= weights.mean(axis=1, keepdims=True)
    weights /= np.linalg.norm(weights) * np.where(spreads > 0, spreads, np.inf)
    direction = np.zeros_like(rows)
    np.put_along_axis(direction, leaders, weights, axis=1)
    return np.where(finite, direction, 0).reshape(logits.shape)
