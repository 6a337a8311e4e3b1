"""Boxes around objects, scored by COCO's mAP against labels or against the reference's own detections."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from octavo.config.spec import Spec
from octavo.datasets.classes import customary_names
from octavo.datasets.dataset import Record
from octavo.datasets.sample import Sample
from octavo.tasks import yolo
from octavo.tasks.base import Array, Clues, Outputs, Tally, Task, anywhere, class_name, random_signs
from octavo.tasks.boxes import Boxes, suppress
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.metric import Limit, Metric
from octavo.tasks.precision import Matcher
from octavo.tasks.prediction import Detection, Prediction, count_objects
from octavo.tasks.statistics import Statistic

MAP = Metric("map", "mAP", floor=lambda classes: 5.0)
MAP50 = Metric("map50", "mAP50")
AGREEMENT = Metric(
    "agreement",
    "agreement (mAP50)",
    limit=Limit("min_agreement", 80.0, "mAP50 against the float model's boxes is {}"),
    tolerance=95,
    when_unknown="The float model finds next to nothing in these images. Check the preprocessing and the decoder.",
)
AGREEMENT_MAP = Metric("agreement_map", "agreement (mAP)")

CONFIDENT = 0.25  # a detection above this is shown, and in the reference it counts as an object
FAINT = 0.1  # while quantizing, detections under this score hardly count


class Matches(Tally[Boxes]):
    def __init__(self) -> None:
        self._labelled, self._compared = Matcher(), Matcher()

    def against_label(self, answer: Boxes, sample: Sample) -> None:
        framing, boxes = sample.image_framing, sample.record.boxes or ()
        objects = np.reshape([(b.x, b.y, b.x + b.width, b.y + b.height, b.crowd, b.label) for b in boxes], (-1, 6))
        objects[:, :4] *= np.tile(framing.size, 2)
        corners = framing.undo(answer.rows[:, :4].reshape(-1, 2, 2)).reshape(-1, 4)
        self._labelled.add(np.column_stack([corners, answer.rows[:, 4:]]), objects)

    def against_reference(self, answer: Boxes, reference: Boxes) -> float:
        objects = reference.rows[reference.rows[:, 4] > CONFIDENT] * (1, 1, 1, 1, 0, 1)
        found = self._compared.add(answer.rows, objects)
        shown = found[found["score"] > CONFIDENT]
        kept = int((shown["hit"] & 1).sum())
        return float(len(objects) - kept + len(shown) - kept)

    def statistics(self) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {}
        if self._labelled.images:
            statistics[MAP.name] = precision = self._labelled.statistic()
            statistics[MAP50.name] = precision.at_half()
        if self._compared.images:
            precision = self._compared.statistic()
            statistics |= {AGREEMENT.name: precision.at_half(), AGREEMENT_MAP.name: precision}
        return statistics

    def per_class(self) -> dict[int, float]:
        precision = self._labelled.statistic()
        scores = precision.by_class(np.ones((1, precision.images), np.float32))
        return {label: float(score[0]) for label, score in scores.items()}


class Detect(Task[Boxes]):
    with_labels = (MAP,)
    against_float = (AGREEMENT,)
    reported = (MAP50, AGREEMENT_MAP)
    substitutes = {MAP.name: AGREEMENT_MAP.name, MAP50.name: AGREEMENT.name}
    decoders = yolo.DECODERS
    needs_decoder = True
    uses_anchors = True
    columns = ("prediction", "index", "score", "left", "top", "right", "bottom")

    @classmethod
    def recognises(cls, clues: Clues) -> bool:
        return cls.default_decoder(clues) is not None

    @classmethod
    def default_decoder(cls, clues: Clues) -> str | None:
        if clues.anchors:
            return "yolov5"
        return yolo.by_row_count(clues.outputs[0], clues.size) if clues.outputs else None

    @classmethod
    def default_preprocessing(cls, decoder: str | None) -> dict[str, Any]:
        return {"resize": "letterbox"}

    def decode(self, outputs: Outputs) -> Boxes:
        if self.own:
            return Boxes(suppress(self.own_array(outputs, 6, "rows of left, top, right, bottom, score and class")))
        assert self.spec.decode
        return yolo.decode(self.spec.decode, list(outputs.values()), self.size, self.spec.anchors)

    def tally(self) -> Matches:
        return Matches()

    def has_label(self, record: Record) -> bool:
        return record.boxes is not None

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str:
        return count_objects([class_name(classes, box.label) for box in record.boxes or ()])

    def class_count(self, answer: Boxes) -> int | None:
        return answer.classes

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return customary_names(count, boxes=True)

    @classmethod
    def scored_outputs(cls, spec: Spec, outputs: Outputs) -> list[str]:
        """Many exports give their raw heads beside the table that the graph decoded, and only the table is read."""
        has_table = any(values.ndim == 3 for values in outputs.values())
        return [name for name, values in outputs.items() if values.ndim <= 3 or not has_table]

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        if len(tensors) == 1 and _is_table_of_boxes(tensors[0]):
            return [_on_detections(tensors[0], random)]
        return [anywhere(tensor, random) for tensor in tensors]

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        return 100 - statistics[AGREEMENT_MAP.name].value

    def explain(self, answer: Boxes, sample: Sample, classes: Sequence[str]) -> Prediction:
        rows, framing = answer.rows[answer.rows[:, 4] > CONFIDENT], sample.image_framing
        corners = framing.undo(rows[:, :4].reshape(-1, 2, 2)).clip(0, framing.size).reshape(-1, 4).round(1)
        boxes = (
            Detection(label=class_name(classes, int(index)), index=int(index), score=score, box=box)
            for (score, index), box in zip(rows[:, 4:].tolist(), corners.tolist(), strict=True)
        )
        return Prediction(image=sample.name, boxes=tuple(boxes))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[box.label, box.index, round(box.score, 6), *box.box] for box in prediction.boxes or ()]

    def draw(self, answer: Boxes, prediction: Prediction, picture: Image.Image, longest: int | None) -> Image.Image:
        canvas = Canvas(picture, longest)
        for detection in reversed(prediction.boxes or ()):  # the most confident on top
            colour = class_colour(detection.index)
            canvas.box(detection.box, colour)
            canvas.caption(f"{detection.label} {detection.score:.0%}", *detection.box[:2], colour)
        return canvas.image


def _is_table_of_boxes(x: Array) -> bool:
    if x.ndim != 3 or min(x.shape[1:]) < 5:
        return False
    scores = x[:, :, 4:] if x.shape[1] > x.shape[2] else x[:, 4:]
    return bool(np.isfinite(x).all() and scores.min() >= 0 and scores.max() <= 1)


def _on_detections(table: Array, random: np.random.Generator) -> Array:
    """Boxes' shifts over their size, and their scores. Rows have an objectness unless they come last, as in YOLOv8."""
    rows_last = table.shape[1] < table.shape[2]
    rows = table.swapaxes(1, 2) if rows_last else table
    first_class = 4 if rows_last or rows.shape[2] == 5 else 5
    best = first_class + rows[..., first_class:].argmax(axis=2, keepdims=True)
    confidence = np.take_along_axis(rows, best, axis=2) * (rows[..., 4:5] if first_class == 5 else 1)
    weights = np.zeros_like(rows)
    np.put_along_axis(weights, best, 1, axis=2)
    weights[..., :first_class] = 1
    if rows[..., :2].max() > 32:  # pixels, rather than offsets and logarithms on a grid
        weights[..., :4] /= np.tile(np.maximum(rows[..., 2:4], 1), 2)
    else:
        weights[..., :2] /= np.exp(rows[..., 2:4].clip(0, 10))
    share = confidence * (confidence >= min(FAINT, confidence.max()))
    direction = weights * random_signs(rows.shape, random) * np.sqrt(share / max(share.sum(), 1e-12))
    return np.asarray(direction.swapaxes(1, 2) if rows_last else direction)
