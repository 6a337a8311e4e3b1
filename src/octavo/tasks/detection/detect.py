"""Boxes around objects, scored by COCO's mAP against labels or against the reference's own detections."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from octavo.config.spec import Spec
from octavo.core.arrays import Array, Outputs, shapes, within_unit
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.labels.classes import customary_names
from octavo.datasets.sample import Sample
from octavo.metrics.precision import MAX_DETECTIONS
from octavo.metrics.statistics import Estimate
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.detection import detr, yolo
from octavo.tasks.detection.box_answers import DETECTIONS, same_boxes
from octavo.tasks.detection.box_errors import Candidates
from octavo.tasks.detection.boxes import Boxes, already_suppressed, are_corners, best_first, suppress
from octavo.tasks.detection.head_answers import from_heads
from octavo.tasks.detection.matches import AGREEMENT, AGREEMENT_MAP, CONFIDENT, MAP, MAP50, Found, Matches, in_image
from octavo.tasks.detection.table_answers import from_queries, from_yolo_table
from octavo.tasks.display import Display, class_name
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.objective import Objective, anywhere
from octavo.tasks.prediction import Detection, Prediction, count_objects
from octavo.tasks.recogniser import ModelInfo, Recogniser
from octavo.tasks.scoring import Scoring

if TYPE_CHECKING:
    from octavo.graph.ending import Ending

# What the rows of Ultralytics' other tasks hold beside the box, and how to read them.
_OTHER_ROWS = {
    "segment": 'the coefficients of segmentation masks. Set "task: segment"',
    "pose": 'keypoints. Set "task: pose"',
    "obb": 'the angles of rotated boxes, which Octavo does not decode. Set "task: generic", and no decoder',
}


class ObjectRecogniser(Recogniser):
    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        return {"resize": "letterbox"}


class ObjectDecoder(Decoder[Found]):
    def class_count(self, answer: Found) -> int | None:
        return answer.classes

    def unreadable(self, outputs: Outputs) -> OctavoError:
        return OctavoError(
            f"decode: {self.spec.decode} can't read outputs of {shapes(list(outputs.values()))} for an input of "
            f"{self.size[0]}×{self.size[1]}. Choose another of the decoders, or give your own as "
            "module:function."
        )

    def same_answer(self, found: Found, expected: Found) -> bool:
        return same_boxes(found, expected)


class ObjectScoring(Scoring[Found]):
    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        return 100 - min(scores[name].value for name in self.substitutes.values())


class ObjectObjective(Objective):
    answers_are_local = True


class ObjectDisplay(Display[Found]):
    counted = "objects"
    printing = 'for found in answer["boxes"]:\n    print(found["label"], found["score"], found["box"])'
    columns: tuple[str, ...] = ("prediction", "index", "score", "left", "top", "right", "bottom")

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str:
        return count_objects([class_name(classes, box.label) for box in record.boxes or ()])

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return customary_names(count, boxes=True)

    def explain(self, answer: Found, sample: Sample, classes: Sequence[str]) -> Prediction:
        rows = in_image(answer.rows[answer.rows[:, 4] > CONFIDENT], sample)
        corners = rows[:, :4].clip(0, sample.image_framing.size * 2).round(1)
        boxes = (
            Detection(label=class_name(classes, int(index)), index=int(index), score=score, box=box)
            for (score, index), box in zip(rows[:, 4:].tolist(), corners.tolist(), strict=True)
        )
        return Prediction(image=sample.name, boxes=tuple(boxes))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[box.label, box.index, round(box.score, 6), *box.box] for box in prediction.boxes or ()]

    def draw(self, canvas: Canvas, answer: Found, prediction: Prediction, framing: Framing) -> None:
        for detection in reversed(prediction.boxes or ()):  # the most confident on top
            colour = class_colour(detection.index)
            canvas.box(detection.box, colour)
            canvas.caption(f"{detection.label} {detection.score:.0%}", *detection.box[:2], colour)


class BoxRecogniser(ObjectRecogniser):
    def recognises(self, model: ModelInfo) -> bool:
        return self.default_decoder(model) is not None and self.objection(model) is None

    def doubt(self, model: ModelInfo) -> str | None:
        if model.stated_task == "obb":
            return "It finds rotated boxes, which Octavo does not decode, so its outputs are compared in dB."
        if self.default_decoder(model):
            return self.objection(model)
        if model.size and yolo.has_raw_heads(list(model.values.values()), model.size):
            return "Its outputs may be a YOLO's raw heads. If so, name its family, as in -S decode=yolov8."
        return None

    def objection(self, model: ModelInfo) -> str | None:
        if model.stated_task in _OTHER_ROWS:
            return f"Beside each box, this model gives {_OTHER_ROWS[model.stated_task]}."
        tables = [x for x in model.values.values() if x.ndim == 3 and model.size and yolo.per_cell(x, model.size)]
        if len(tables) != 1 or model.size is None:
            return None
        rows = yolo.as_rows(tables[0], model.size)
        others = rows.shape[1] - 4 - (scores := yolo.score_columns(rows))
        if scores and others:
            return (
                f"After the box and {scores} scores, each row of this model has {others} other numbers, which may be "
                "keypoints, the coefficients of segmentation masks, or an angle. Settle it with -S task=pose or "
                "task=segment, and name its classes with -S classes=[A,B]."
            )
        return None

    def default_decoder(self, model: ModelInfo) -> str | None:
        outputs = list(model.values.values())
        if model.anchors:
            return "yolov5"
        if "rtdetr" in f"{model.properties.get('head')} {model.properties.get('description')}".lower().replace("-", ""):
            return "rtdetr"
        if not outputs or model.size is None:
            return None
        if family := yolo.family(outputs, model.size, from_ultralytics=model.stated_task is not None):
            return family
        if len(outputs) == 2 and (found := detr.boxes_and_logits(outputs)) and not within_unit(found[1]):
            return "detr" if detr.has_empty_class(found[1]) else "rtdetr"
        return "yolov8" if model.stated_task == "detect" or _are_finished_rows(outputs) else None

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        if decoder == "yolox":
            return {"resize": "letterbox", "align": "top_left", "channels": "bgr", "divide": 1}
        return {"resize": "stretch" if decoder in detr.DECODERS else "letterbox"}


class BoxDecoder(ObjectDecoder[Boxes]):
    def decode(self, outputs: Outputs) -> Boxes:
        if list(outputs) == [DETECTIONS] and outputs[DETECTIONS].shape[1:] == (MAX_DETECTIONS, 6):
            return Boxes(best_first(outputs[DETECTIONS][0], MAX_DETECTIONS))
        name, arrays, known = str(self.spec.decode), list(outputs.values()), self._known
        boxes = detr.DECODERS[name](arrays, known) if name in detr.DECODERS else yolo.decode(name, arrays, known)
        if boxes is None or boxes.classes == 0:
            raise self.unreadable(outputs)
        return boxes

    @property
    def _known(self) -> yolo.Known:
        return yolo.Known(self.size, self.spec.anchors, len(self.spec.classes or ()) or None)

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        name = str(self.spec.decode)
        if name in detr.DECODERS:
            return [partial(from_queries, decoder=name, size=self.size)]
        return [
            partial(from_heads, decoder=name, known=self._known),
            partial(from_yolo_table, decoder=name, size=self.size),
        ]


class OwnBoxes(OwnDecoder[Boxes]):
    def decode(self, outputs: Outputs) -> Boxes:
        return Boxes(suppress(self.array(outputs, 6, "rows of left, top, right, bottom, score and class")))


class BoxScoring(ObjectScoring[Boxes]):
    with_labels = (MAP,)
    labels = ("boxes",)
    against_float = (AGREEMENT,)
    reported = (MAP50, AGREEMENT_MAP)
    substitutes = {MAP.name: AGREEMENT_MAP.name, MAP50.name: AGREEMENT.name}

    def accumulator(self) -> Matches[Boxes]:
        return Matches()


class BoxObjective(ObjectObjective):
    def scored_outputs(self, spec: Spec, outputs: Outputs) -> list[str]:
        """Many exports give their raw heads beside the table that the graph decoded, and only the table is read."""
        has_table = any(values.ndim == 3 for values in outputs.values())
        return [name for name, values in outputs.items() if values.ndim <= 3 or not has_table]

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        if candidates := Candidates.of(tensors):
            return candidates.apart(candidates.direction(random), tensors)
        return [anywhere(tensor, random) for tensor in tensors]


DETECT = Task(
    recogniser=BoxRecogniser(),
    decoders=dict.fromkeys([*yolo.DECODERS, *detr.DECODERS], BoxDecoder),
    own_decoder=OwnBoxes,
    scoring=BoxScoring(),
    display=ObjectDisplay[Boxes](),
    objective=BoxObjective(),
    needs_image=True,
    uses_anchors=True,
)


def _are_finished_rows(outputs: Sequence[Array]) -> bool:
    """As YOLOv10 and YOLO26 give them: a fixed number of corners, scores in falling order, and classes."""
    if len(outputs) != 1 or outputs[0].ndim != 3 or outputs[0].shape[1] < 10 or outputs[0].shape[2] != 6:
        return False
    rows = outputs[0][0]
    in_order = within_unit(rows[:, 4]) and (np.diff(rows[:, 4]) <= 0).all()
    return bool(in_order and already_suppressed(outputs) and (are_corners(rows[rows[:, 4] > 0]) or not rows.any()))
