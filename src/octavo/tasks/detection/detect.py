"""Boxes around objects, scored by COCO's mAP against labels or against the reference's own detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from octavo.core.arrays import Array, Outputs, shapes
from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.labels.classes import customary_names
from octavo.datasets.sample import Sample
from octavo.tasks.base import Task
from octavo.tasks.decoder import OwnDecoder
from octavo.tasks.detection import families, grids
from octavo.tasks.detection.box_answers import IN_GRAPH
from octavo.tasks.detection.box_errors import Candidates
from octavo.tasks.detection.boxes import Boxes, suppress
from octavo.tasks.detection.matches import CONFIDENT, BoxScoring, Found, in_image
from octavo.tasks.detection.rows import family as finished_family
from octavo.tasks.detection.tables import score_columns
from octavo.tasks.display import Display, class_name
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.objective import Objective, anywhere
from octavo.tasks.prediction import Detection, Prediction, count_objects
from octavo.tasks.recogniser import ModelInfo, Recogniser

# What the rows of Ultralytics' other tasks hold beside the box, and how to read them.
_OTHER_ROWS = {
    "segment": 'the coefficients of segmentation masks. Set "task: segment"',
    "pose": 'keypoints. Set "task: pose"',
    "obb": 'the angles of rotated boxes, which Octavo does not decode. Set "task: generic", and no decoder',
}


class ObjectRecogniser(Recogniser):
    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        return {"resize": "letterbox"}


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
        if fitting := families.fitting(model):
            return self.objection(model) or (
                f"Its table of {shapes(model.values.values())} may have an objectness after each box, or not. "
                f"Settle it with -S decode={' or -S decode='.join(fitting)}, or name its classes."
            )
        levels = grids.levels(list(model.values.values()), model.size) if model.size else []
        if tuple(level.stride for level in levels) in grids.STRIDES:
            return "Its outputs may be a YOLO's raw heads. If so, name its family, as in -S decode=yolov8."
        return None

    def objection(self, model: ModelInfo) -> str | None:
        if model.stated_task in _OTHER_ROWS:
            return f"Beside each box, this model gives {_OTHER_ROWS[model.stated_task]}."
        tables = [x for x in model.values.values() if x.ndim == 3 and model.size and grids.per_cell(x, model.size)]
        if len(tables) != 1 or model.size is None or model.stated_task == "detect" or finished_family(model):
            return None
        table = grids.as_rows(tables[0], model.size)
        others = table.shape[1] - 4 - (scores := score_columns(table))
        if scores and others:
            return (
                f"After the box and {scores} scores, each row of this model has {others} other numbers, which may be "
                "keypoints, the coefficients of segmentation masks, or an angle. Settle it with -S task=pose or "
                "task=segment, and name its classes with -S classes=[A,B]."
            )
        return None

    def default_decoder(self, model: ModelInfo) -> str | None:
        fitting = families.fitting(model)
        return fitting[0] if len(fitting) == 1 else None

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        if decoder == "yolox":
            return {"resize": "letterbox", "align": "top_left", "channels": "bgr", "divide": 1}
        return {"resize": "stretch" if decoder in (*families.DETRS, "torchvision", "tensorflow") else "letterbox"}


class OwnBoxes(OwnDecoder[Boxes]):
    def decode(self, outputs: Outputs) -> Boxes:
        return Boxes(suppress(self.array(outputs, 6, "rows of left, top, right, bottom, score and class")))


class BoxObjective(ObjectObjective):
    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        if candidates := Candidates.of(tensors):
            return candidates.apart(candidates.direction(random), tensors)
        return [anywhere(tensor, random) for tensor in tensors]


DETECT = Task(
    recogniser=BoxRecogniser(),
    decoders=dict.fromkeys([*families.YOLOS, *families.DETRS, *families.FINISHED], families.box_decoder),
    in_graph=IN_GRAPH,
    own_decoder=OwnBoxes,
    scoring=BoxScoring(),
    display=ObjectDisplay[Boxes](),
    objective=BoxObjective(),
    needs_image=True,
    uses_anchors=True,
)
