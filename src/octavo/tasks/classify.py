"""One class an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs
from octavo.datasets.labels.classes import customary_names
from octavo.datasets.sample import Sample
from octavo.metrics.classification import FLIPS, RIVALS, TOP1, TOP5, ClassScores, TopK
from octavo.metrics.closeness import SQNR
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, Misread, OwnDecoder, Post, Postprocessor, beyond_unit
from octavo.tasks.display import Display, class_name
from octavo.tasks.objective import Objective, anywhere
from octavo.tasks.prediction import Label, Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser, is_row
from octavo.tasks.scoring import Scoring

SHOWN = 5  # the best classes, in an answer


class ClassRecogniser(Recogniser):
    def recognises(self, model: ModelInfo) -> bool:
        # A text reader's steps of time come before its batch.
        return len(model.outputs) == 1 and model.outputs[0][:1] == (model.batch,) and is_row(model.outputs[0][1:])

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        return {"resize": "center_crop", **({"crop_fraction": 1} if model.stated_task else {})}  # as Ultralytics crops


class ClassDecoder(Decoder[ClassScores]):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        """The first output that is a row of scores, preferring one as long as the list of classes."""
        rows = [name for name in stated.outputs or model.values if is_row(model.first_sample(name).shape)]
        if not rows:
            raise self.misfit(model, "one score for each of two classes or more")
        name = min(rows, key=lambda name: model.first_sample(name).size != model.classes)
        scores = _as_floats(model.first_sample(name))
        self._count = len(scores)
        kind = model.score_kind(name, _add_up_to_one(scores))
        return Reading(outputs=(name,), scores=stated.scores or kind)

    def decode(self, outputs: Outputs) -> ClassScores:
        return ClassScores(_as_floats(self.output(outputs)), self.reading.scores == "probabilities")

    def fault(self, outputs: Outputs) -> str | None:
        scores = self.decode(outputs)
        return beyond_unit(scores.values) if scores.are_probabilities else None

    def postprocessors(self) -> Sequence[Postprocessor]:
        return [self._best_classes]

    def _best_classes(self, post: Post) -> bool:
        """The scores of all classes stay the first output, since they cost nothing and scoring needs them."""
        (name,) = self.reading.outputs
        count, rows = min(SHOWN, self._count), post.op("Reshape", name, [-1, self._count])
        rows = rows if self.reading.scores == "probabilities" else post.op("Softmax", rows)
        shares, classes = post.ops("TopK", 2, rows, [count])
        post.keep(name)
        post.give("best_classes", classes, np.int64, [count])
        post.give("best_scores", shares, np.float32, [count])
        return True

    def same_answer(self, found: ClassScores, expected: ClassScores) -> bool:
        return bool(np.allclose(found.values, expected.values, atol=0.01))


class OwnScores(OwnDecoder[ClassScores]):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        if (scores := self._scores(model.values)).size < 2:
            raise Misread(f"decode: expected {self.spec.decode} to return two scores or more, received {scores.size}.")
        return Reading(scores=stated.scores or ("probabilities" if _add_up_to_one(scores) else "logits"))

    def _scores(self, outputs: Outputs) -> Array:
        return self.array(outputs, None, "one score a class")

    def decode(self, outputs: Outputs) -> ClassScores:
        return ClassScores(self._scores(outputs), self.reading.scores == "probabilities")


class ClassScoring(Scoring[ClassScores]):
    accumulator = TopK
    with_labels = (TOP1,)
    labels = ("label",)
    against_float = (FLIPS,)
    reported = (TOP5, SQNR)

    def class_count(self, answer: ClassScores) -> int:
        return len(answer.values)


class ClassObjective(Objective):
    best_score_wins = True
    transparent_operators = ("Softmax", "LogSoftmax", "Reshape", "Flatten", "Squeeze", "Identity")

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        return [_between_rivals(x, random) if x.ndim > 1 and x[0].size > 1 else anywhere(x, random) for x in tensors]


class ClassDisplay(Display[ClassScores]):
    printing = 'for found in answer["labels"]:\n    print(found["label"], found["score"])'
    columns = ("label", "prediction", "index", "score")

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return customary_names(count, boxes=False)

    def explain(self, answer: ClassScores, sample: Sample, classes: Sequence[str]) -> Prediction:
        shares, best = answer.probabilities, np.argsort(-answer.values, kind="stable")[:SHOWN].tolist()
        labels = (Label(label=class_name(classes, index), index=index, score=shares[index]) for index in best)
        return Prediction(image=sample.name, labels=tuple(labels))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[label, best.label, best.index, round(best.score, 6)] for best in (prediction.labels or ())[:1]]


CLASSIFY = Task(
    recogniser=ClassRecogniser(),
    decoders={None: ClassDecoder},
    own_decoder=OwnScores,
    scoring=ClassScoring(),
    display=ClassDisplay(),
    objective=ClassObjective(),
    trainable=True,
)


def _as_floats(output: Array) -> Array:
    """A model that gives bytes spreads its range over all 256 of them."""
    scores = output.ravel().astype(np.float32)
    return (scores - np.iinfo(output.dtype).min) / 255 if output.dtype in (np.uint8, np.int8) else scores


def _add_up_to_one(scores: Array) -> bool:
    """In 8 bits, the many small probabilities round to 0, so the sum falls short."""
    return bool(scores.min() >= 0 and (0.5 if (scores == 0).any() else 0.95) < scores.sum() < 1.05)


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
