"""Several labels an image, each with its own probability."""

from collections.abc import Sequence

import numpy as np

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, sigmoid, within_unit
from octavo.datasets.dataset import Record
from octavo.datasets.sample import Sample
from octavo.metrics.closeness import SQNR
from octavo.metrics.tags import PRESENT, TAG_AGREEMENT, TAG_MAP, TagScores
from octavo.tasks.base import Task
from octavo.tasks.classify import SHOWN, ClassRecogniser
from octavo.tasks.decoder import Decoder, OwnDecoder, beyond_unit
from octavo.tasks.display import Display, class_name
from octavo.tasks.objective import Objective, random_signs
from octavo.tasks.prediction import Label, Prediction
from octavo.tasks.recogniser import ModelInfo, is_row
from octavo.tasks.scoring import Scoring


class TagRecogniser(ClassRecogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """A classifier that ends in a sigmoid. One that gives logits looks like any other, and must be named."""
        ends_in_sigmoid = list(model.last_operators.values()) == ["Sigmoid"]
        return super().recognises(model) and ends_in_sigmoid


class TagDecoder(Decoder[Array]):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        rows = {name: model.first_sample(name) for name in stated.outputs or model.values}
        names = [name for name, x in rows.items() if x.dtype.kind == "f" and (is_row(x.shape) or x.size == 1)]
        if not names:
            raise self.misfit(model, "one score for each tag")
        if len(names) > 1:
            raise self.ambiguous(model, names, "the tags' scores")
        kind = model.score_kind(names[0], within_unit(rows[names[0]]))
        return Reading(outputs=(names[0],), scores=stated.scores or kind)

    def fault(self, outputs: Outputs) -> str | None:
        return beyond_unit(self.decode(outputs))

    def decode(self, outputs: Outputs) -> Array:
        scores = self.output(outputs).ravel()
        return sigmoid(scores.astype(np.float64)) if self.reading.scores == "logits" else scores


class OwnTags(OwnDecoder[Array]):
    def decode(self, outputs: Outputs) -> Array:
        return self.array(outputs, None, "one probability a tag")


class TagScoring(Scoring[Array]):
    accumulator = TagScores
    with_labels = (TAG_MAP,)
    against_float = (TAG_AGREEMENT,)
    reported = (SQNR,)
    labels = ("tags",)
    always_against_float = True  # mAP only ranks the images, so it misses a shift that loses a tag on all of them

    def class_count(self, answer: Array) -> int:
        return len(answer)


class TagObjective(Objective):
    transparent_operators = ("Sigmoid", "Reshape", "Flatten", "Squeeze", "Identity")

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Each logit, weighed by how near its tag is to changing sides, over the number of tags that are given."""
        directions = []
        for logits in tensors:
            shares = sigmoid(logits)
            weights = np.sqrt(shares * (1 - shares) / (shares.sum() + 1))
            directions.append(np.asarray(random_signs(logits.shape, random) * weights, np.float32))
        return directions


class TagDisplay(Display[Array]):
    printing = 'print(answer["tags"])'
    columns = ("label", "prediction", "index", "score")

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        """`labels` holds the tags that are given, and where those are few, the likeliest of the others."""
        given = int((answer >= PRESENT).sum())
        best = np.argsort(-answer, kind="stable")[: max(given, SHOWN)].tolist()
        labels = tuple(Label(label=class_name(classes, index), index=index, score=answer[index]) for index in best)
        return Prediction(image=sample.name, labels=labels, tags=tuple(label.label for label in labels[:given]))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        given = prediction.given_tags()
        return [[label, tag.label, tag.index, round(tag.score, 6)] for tag in given] or [[label, "", "", ""]]

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str:
        return ", ".join(class_name(classes, tag) for tag in record.tags or ()) or "no tag"


TAGS = Task(
    recogniser=TagRecogniser(),
    decoders={None: TagDecoder},
    own_decoder=OwnTags,
    scoring=TagScoring(),
    display=TagDisplay(),
    objective=TagObjective(),
)
