"""Boxes with keypoints, as Ultralytics' -pose models give them, scored by COCO's object keypoint similarity (OKS)."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, within_unit
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import AREA_OF_A_BOX, Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit
from octavo.tasks.base import Task
from octavo.tasks.decoder import Misread, OwnDecoder, Postprocessor
from octavo.tasks.detection import grids
from octavo.tasks.detection.box_answers import IN_GRAPH
from octavo.tasks.detection.box_decoder import ShapeDecoder
from octavo.tasks.detection.box_errors import Candidates
from octavo.tasks.detection.boxes import Boxes, suppress
from octavo.tasks.detection.detect import ObjectDisplay, ObjectObjective, ObjectRecogniser
from octavo.tasks.detection.families import box_decoder
from octavo.tasks.detection.matches import ShapeMatches, ShapeScoring, metrics_of_shape
from octavo.tasks.detection.rows import are_finished
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.objective import anywhere, random_signs
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo

LIMIT = Limit("min_pose_agreement", 80.0, "mAP50 against the float model's keypoints is {}")

# How many numbers a keypoint has under each decoder: x, y and perhaps its visibility.
DECODERS = {"yolov8": 3, "yolov8_xy": 2}
VISIBLE = 0.5
# COCO's 17 points of a person: how far its labellers' marks spread, over the object's size, and the limbs between them.
SPREADS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
LIMBS = [(0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10), (5, 11), (6, 12), (11, 12)]
LIMBS += [(11, 13), (13, 15), (12, 14), (14, 16)]
POINT_WEIGHT = 3  # while quantizing: a point's shift matters this much more than the same shift of its box


class PoseMatches(ShapeMatches[Boxes]):
    shape_metrics = metrics_of_shape("pose", "keypoint", LIMIT)

    def label_overlaps(self, answer: Boxes, sample: Sample, objects: Array) -> Array | None:
        if sample.record.keypoints is None:
            return None
        framing, labels = sample.image_framing, [each for each in sample.record.keypoints if each]
        if strange := [len(each.points) // 3 for each in labels if len(each.points) != answer.extras.shape[1]]:
            raise OctavoError(
                f"{sample.name}: expected {answer.extras.shape[1] // 3} keypoints an object, as the model gives, "
                f"received {strange[0]}. Check that the labels belong to this model."
            )
        truth = _as_points(np.reshape([each.points for each in labels], (-1, answer.extras.shape[1])))
        areas = np.array([each.area for each in labels]) * np.prod(framing.size)
        found = framing.undo(_as_points(answer.extras)[..., :2])
        return _similarities(found, truth * (*framing.size, 1), areas, objects)

    def reference_overlaps(self, answer: Boxes, reference: Boxes, objects: Array) -> Array:
        truth = _as_points(reference.extras[: len(objects)]).copy()
        truth[..., 2] = truth[..., 2] >= np.minimum(VISIBLE, truth[..., 2].max(axis=1, keepdims=True))
        areas = AREA_OF_A_BOX * (objects[:, 2:4] - objects[:, :2]).prod(axis=1)
        return _similarities(_as_points(answer.extras)[..., :2], truth, areas, objects)


class PoseRecogniser(ObjectRecogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """Without metadata: after the scores, each row goes on in threes of two coordinates and a probability."""
        table = next(iter(model.values.values()), np.zeros(0))
        if model.stated_task or table.ndim != 3 or model.size is None or grids.per_cell(table, model.size) != 1:
            return model.stated_task == "pose"
        rest = grids.as_rows(table, model.size)[:, 4 + (model.classes or 1) :]
        return rest.shape[1] > 0 and list(within_unit(rest, axis=0)) == [False, False, True] * (len(rest.T) // 3)

    def default_decoder(self, model: ModelInfo) -> str:
        return "yolov8_xy" if re.search(r",\s*2\W*$", model.properties.get("kpt_shape", "")) else "yolov8"


class PoseDecoder(ShapeDecoder[Boxes]):
    """An answer's `extras` are x, y and visibility for each point."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        name = next((name for name in stated.outputs or model.values if model.values[name].ndim == 3), None)
        if name is None:
            raise self.misfit(model, "a table with a box, scores and keypoints in each row")
        table, self._each = model.values[name], DECODERS[str(self.spec.decode)]
        spec = self.spec.model_copy(update={"reading": stated.model_copy(update={"outputs": (name,)})})
        # Before the points, a finished row has its best score and that class, and a raw one a score for each class.
        count = table.shape[2] - 6
        if not are_finished(spec, model, count):
            has_objectness = grids.per_cell(table, self.size) > 1
            count = grids.as_rows(table, self.size).shape[1] - 4 - has_objectness - (model.classes or 1)
            spec = spec.model_copy(update={"reading": spec.reading.model_copy(update={"form": "table"})})
        if count <= 0 or count % self._each:
            raise Misread(
                f"decode: after the box and its scores, each row has {count} numbers, which are no keypoints of "
                f"{self._each} numbers each. Name all the classes with -S classes=[A,B], or choose another of "
                f"{', '.join(DECODERS)}."
            )
        self._boxes = box_decoder(spec, model, count)
        return self._boxes.reading

    def decode(self, outputs: Outputs) -> Boxes:
        boxes, count = self._boxes.decode(outputs), self._boxes.extras // self._each
        points = np.ones((len(boxes.rows), count, 3))
        points[..., : self._each] = boxes.extras.reshape(-1, count, self._each)
        if self.reading.units == "shares":
            points[..., :2] *= self.size[::-1]
        return Boxes(np.column_stack([boxes.rows, points.reshape(-1, 3 * count)]), boxes.classes)

    def postprocessors(self) -> Sequence[Postprocessor]:
        return self._boxes.postprocessors()


class OwnPoses(OwnDecoder[Boxes]):
    def decode(self, outputs: Outputs) -> Boxes:
        rows = np.asarray(self.call(outputs))
        if rows.ndim != 2 or rows.shape[1] < 9 or rows.shape[1] % 3 or rows.dtype.kind not in "fiu":
            raise OctavoError(
                f"decode: expected {self.spec.decode} to return rows of left, top, right, bottom, score and class, and "
                f"then x, y and visibility for each keypoint; received the shape {list(rows.shape)}."
            )
        return Boxes(suppress(rows))


class PoseScoring(ShapeScoring[Boxes]):
    def own_labels(self, record: Record) -> Record:
        """Where only some classes have keypoints, as COCO's people do, the other objects are left out."""
        if record.keypoints is None:
            return super().own_labels(record)
        boxes = tuple(box for box, points in zip(record.boxes or (), record.keypoints, strict=True) if points)
        return super().own_labels(replace(record, boxes=boxes, keypoints=tuple(filter(None, record.keypoints))))


class PoseObjective(ObjectObjective):
    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Weighs the boxes, and each point's shift relative to the size of its box."""
        if not (candidates := Candidates.of(tensors)) or not (count := candidates.extras.shape[2]):
            return [anywhere(tensor, random) for tensor in tensors]
        is_place = ~within_unit(candidates.extras, axis=(0, 1))
        size = np.sqrt(candidates.sides.prod(axis=2, keepdims=True))
        weights = np.where(is_place, POINT_WEIGHT / size, 1) * np.sqrt(3 * candidates.shares() / count)
        direction = candidates.direction(random)
        direction[..., -count:] = weights * random_signs(weights.shape, random)
        return candidates.apart(direction, tensors)


class PoseDisplay(ObjectDisplay[Boxes]):
    printing = 'for found in answer["boxes"]:\n    print(found["label"], found["score"], found["keypoints"])'
    columns = (*ObjectDisplay.columns, "keypoints")

    def explain(self, answer: Boxes, sample: Sample, classes: Sequence[str]) -> Prediction:
        prediction, points = super().explain(answer, sample, classes), _as_points(answer.extras)
        places = np.dstack([sample.image_framing.undo(points[..., :2]).round(1), points[..., 2].round(4)]).tolist()
        pairs = zip(prediction.boxes or (), places, strict=False)
        boxes = (box.model_copy(update={"keypoints": tuple(map(tuple, own))}) for box, own in pairs)
        return prediction.model_copy(update={"boxes": tuple(boxes)})

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        pairs = zip(super().rows(prediction, label), prediction.boxes or (), strict=True)
        return [[*row, str(list(map(list, box.keypoints or ())))] for row, box in pairs]

    def draw(self, canvas: Canvas, answer: Boxes, prediction: Prediction, framing: Framing) -> None:
        super().draw(canvas, answer, prediction, framing)
        for detection in prediction.boxes or ():
            points = detection.keypoints or ()
            seen = {index: point[:2] for index, point in enumerate(points) if point[2] >= VISIBLE}
            for start, end in LIMBS if len(points) == len(SPREADS) else ():
                if start in seen and end in seen:
                    canvas.line(seen[start], seen[end], class_colour(detection.index + 1))
            for x, y in seen.values():
                canvas.point(x, y)


POSE = Task(
    recogniser=PoseRecogniser(),
    decoders=dict.fromkeys(DECODERS, PoseDecoder),
    own_decoder=OwnPoses,
    in_graph=IN_GRAPH,
    scoring=PoseScoring(PoseMatches, "keypoints"),
    display=PoseDisplay(),
    objective=PoseObjective(),
    needs_image=True,
)


def _as_points(extras: Array) -> Array:
    return extras.reshape(len(extras), extras.shape[1] // 3, 3)


def _similarities(found: Array, truth: Array, areas: Array, objects: Array) -> Array:
    """OKS for each detection's points and each object's labelled ones.

    An object without any is marked as a crowd, and takes the detections whose points lie within a box's width of it.
    """
    labelled, count = truth[..., 2] > 0, truth.shape[1]
    bare = labelled.sum(axis=1) == 0
    objects[bare, 4] = 1
    start, end = objects[:, None, :2], objects[:, None, 2:4]
    nearest = np.where(bare[:, None, None], found[:, None].clip(2 * start - end, 2 * end - start), truth[..., :2])
    spreads = SPREADS if count == len(SPREADS) else 1 / count  # for other points, as Ultralytics takes them
    each = np.exp(-((found[:, None] - nearest) ** 2).sum(axis=3) / (8 * spreads**2 * (areas[:, None] + 1e-9)))
    counted = labelled | bare[:, None]
    return np.asarray((each * counted).sum(axis=2) / counted.sum(axis=1))
