"""A class for each pixel, from logits, one probability or a map of class numbers, scored by mean IoU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from octavo.config.spec import Reading, ScoreKind
from octavo.core.arrays import Array, Outputs, are_whole, within_unit
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.class_maps import AGREEMENT_MIOU, MIOU, ClassMap, Overlaps
from octavo.metrics.closeness import MATCHES, MOST_CLASSES
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder, Post, Postprocessor, beyond_unit
from octavo.tasks.display import Display, class_name
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.objective import Objective, anywhere, between_two_best
from octavo.tasks.prediction import Prediction, Region
from octavo.tasks.recogniser import ModelInfo, Recogniser, planes_of
from octavo.tasks.scoring import Scoring

VOC = "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person"
VOC += " pottedplant sheep sofa train tvmonitor"
PICTURE_CHANNELS = (1, 3, 4)  # an output with these may be an image, a depth map or a matte as well
UPSAMPLING = {"Resize", "Upsample", "ConvTranspose", "DepthToSpace"}


class MapRecogniser(Recogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """One map of the input's size that the network scaled up again, and that can't be a picture."""
        if model.stated_task == "semantic":
            return True
        maps = [planes_of(x, model.size) for x in model.values.values()] if model.size else []
        if not maps or maps[0] is None or any(x is None or x.shape != maps[0].shape for x in maps):
            return False
        if len(maps[0]) == model.classes and len(maps[0]) > 1:
            return True
        if maps[0].shape[1:] != model.size:
            return False
        if "ArgMax" in model.operators:
            return len(maps[0]) == 1 and are_whole(maps[0]) and len(np.unique(maps[0])) <= 4 * MOST_CLASSES
        return len(maps[0]) not in PICTURE_CHANNELS and not UPSAMPLING.isdisjoint(model.operators)

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        return {"resize": "letterbox" if model.stated_task else "stretch"}  # as Ultralytics fits an image

    def doubt(self, model: ModelInfo) -> str | None:
        output = next(iter(model.values.values()), None)
        planes = planes_of(output, model.size) if output is not None and model.size else None
        if planes is None or planes.shape[1:] != model.size or len(planes) > 1 or not within_unit(planes):
            return None
        return "It gives a number from 0 to 1 for each pixel. If that is a class's probability, add -S task=semantic."


class MapDecoder(Decoder[ClassMap]):
    """A plane of scores for each class, one plane for the only class, or one plane of class numbers."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        maps = ((name, planes_of(model.values[name], self.size)) for name in stated.outputs or model.values)
        name, planes = next(((name, planes) for name, planes in maps if planes is not None), ("", None))
        if planes is None:
            raise self.misfit(model, "a map of logits, of one probability or of class numbers")
        self._planes, last = len(planes), model.last_operators.get(name)
        if planes.dtype == bool or last == "Greater":
            scores: ScoreKind = "probabilities"
        elif len(planes) == 1 and last != "Sigmoid" and are_whole(planes) and planes.min() >= 0:
            scores = "classes"
        else:
            scores = model.score_kind(name, within_unit(planes))
        return Reading(outputs=(name,), scores=stated.scores or scores)

    @property
    def _threshold(self) -> float:
        """Where a model of one class tells it from the background."""
        return 0.5 if self.reading.scores == "probabilities" else 0.0

    def decode(self, outputs: Outputs) -> ClassMap:
        planes = planes_of(self.output(outputs), self.size)
        assert planes is not None
        if self._planes > 1:
            activated = self.reading.scores == "probabilities"
            return ClassMap(_winners(planes, self.size), len(planes), self.size, planes, activated)
        if self.reading.scores == "classes":
            count = len(self.class_names(tuple(self.spec.classes or ())))
            return ClassMap(np.rint(planes[0]).astype(np.int32), count or None, self.size)
        return ClassMap((_at_size(planes[0], self.size) > self._threshold).astype(np.int32), 2, self.size)

    def fault(self, outputs: Outputs) -> str | None:
        if self.reading.scores == "classes" and not are_whole(self.output(outputs)):
            return "Class numbers should be whole, and these are not. Set reading.scores to probabilities or logits."
        return beyond_unit(self.output(outputs)) if self.reading.scores == "probabilities" else None

    def class_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return ("background", *names) if len(names) == self._planes == 1 else names

    def postprocessors(self) -> Sequence[Postprocessor]:
        return [] if self.reading.scores == "classes" else [self._class_numbers]

    def _class_numbers(self, post: Post) -> bool:
        op, (name,), output = post.op, self.reading.outputs, self.output(post.outputs)
        planes = planes_of(output, self.size)
        assert planes is not None
        last = output.ndim == 4 and output.shape[1:] != planes.shape
        found = op("Transpose", name, perm=[0, 3, 1, 2]) if last else op("Reshape", name, [-1, *planes.shape])
        found = found if output.dtype == np.float32 else post.as_float(found)
        if planes.shape[1] < self.size[0]:
            zoom = np.array([1, 1, *np.divide(self.size, planes.shape[1:]) + 1e-6], np.float32)
            found = op("Resize", found, np.zeros(0, np.float32), zoom, mode="linear")
        if len(planes) == 1:  # the threshold stands for the background
            found = op("Pad", found, [0, 1, 0, 0, 0, 0, 0, 0], self._threshold)
        post.give("classes", op("ArgMax", found, axis=1, keepdims=0), np.int64, [None, None])
        return True

    def same_answer(self, found: ClassMap, expected: ClassMap) -> bool:
        return found.numbers.shape == expected.numbers.shape and (found.numbers == expected.numbers).mean() > 0.99


class OwnMap(OwnDecoder[ClassMap]):
    """What the function returns is read as a model's output would be."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        spec = self.spec.model_copy(update={"reading": Reading(scores=stated.scores)})
        self._reader = MapDecoder(spec, ModelInfo(self.size, self._returned(model.values)))
        return Reading(scores=self._reader.reading.scores)

    def _returned(self, outputs: Outputs) -> Outputs:
        return {"returned": np.asarray(self.call(outputs))[None]}

    def decode(self, outputs: Outputs) -> ClassMap:
        return self._reader.decode(self._returned(outputs))


class MapScoring(Scoring[ClassMap]):
    accumulator = Overlaps
    with_labels = (MIOU,)
    labels = ("mask",)
    against_float = (AGREEMENT_MIOU,)
    reported = (MATCHES,)
    substitutes = {MIOU.name: AGREEMENT_MIOU.name}

    def class_count(self, answer: ClassMap) -> int | None:
        return answer.classes


class MapObjective(Objective):
    transparent_operators = ("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Transpose")

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        return [
            between_two_best(x, 1 if x.shape[1] <= x.shape[3] else 3, random) if x.ndim == 4 else anywhere(x, random)
            for x in tensors
        ]


class MapDisplay(Display[ClassMap]):
    printing = 'for found in answer["regions"]:\n    print(found["label"], found["share"])'
    columns = ("prediction", "index", "share")

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return tuple(VOC.split()) if count == len(VOC.split()) else ()

    def explain(self, answer: ClassMap, sample: Sample, classes: Sequence[str]) -> Prediction:
        numbers = _as_shown(answer, sample.image_framing)
        counts = np.bincount(numbers[numbers >= 0])
        found = [index for index in np.argsort(-counts, kind="stable").tolist() if counts[index]]
        regions = (Region(label=class_name(classes, at), index=at, share=counts[at] / counts.sum()) for at in found)
        return Prediction(image=sample.name, regions=tuple(regions))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[region.label, region.index, round(region.share, 6)] for region in prediction.regions or ()]

    def draw(self, canvas: Canvas, answer: ClassMap, prediction: Prediction, framing: Framing) -> None:
        numbers = _as_shown(answer, framing)
        shown = [each for each in prediction.regions or () if each.index or each.label not in ("0", "background")]
        for region in shown:
            canvas.tint(numbers == region.index, class_colour(region.index))
        for region in (region for region in shown if region.share > 0.01):
            y, x = np.median(np.nonzero(numbers == region.index), axis=1) * framing.size[0] / numbers.shape[1]
            canvas.caption(region.label, x, y, class_colour(region.index))


SEMANTIC = Task(
    recogniser=MapRecogniser(),
    decoders={None: MapDecoder},
    own_decoder=OwnMap,
    in_graph=Reading(outputs=("classes",), scores="classes"),
    scoring=MapScoring(),
    display=MapDisplay(),
    objective=MapObjective(),
    needs_image=True,
)


def _winners(logits: Array, size: tuple[int, int]) -> Array:
    """Coarse logits are scaled up first, as their makers score them."""
    if logits.shape[1] >= size[0] or min(logits.shape[1:]) < 2:
        return np.asarray(logits.argmax(axis=0), np.int32)
    # A pixel's logit lies between those of the four cells around it, which rules out most classes everywhere.
    around = [logits[:, 1:, 1:], logits[:, 1:, :-1], logits[:, :-1, 1:], logits[:, :-1, :-1]]
    may_win = (np.max(around, axis=0) >= np.min(around, axis=0).max(axis=0)).any(axis=(1, 2))
    best, winners = np.full(size, -np.inf, np.float32), np.zeros(size, np.int32)
    for index in np.flatnonzero(may_win):
        plane = _at_size(logits[index], size)
        winners[plane > best] = index
        np.maximum(best, plane, out=best)
    return winners


def _at_size(plane: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size[::-1], Image.Resampling.BILINEAR))


def _as_shown(answer: ClassMap, framing: Framing) -> Array:
    zoom = min(max(answer.size) / max(framing.size), 1)
    return answer.in_image(framing, tuple(max(round(side * zoom), 1) for side in framing.size[::-1]))
