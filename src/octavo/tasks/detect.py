"""Boxes around objects, scored by COCO's mAP against labels or against the reference's own detections."""

from collections.abc import Mapping, Sequence

import numpy as np

from octavo.datasets.dataset import Sample
from octavo.datasets.preprocess import Placement
from octavo.tasks import yolo
from octavo.tasks.base import Outputs, Tally, Task, class_name
from octavo.tasks.boxes import Boxes, suppress
from octavo.tasks.precision import Matcher
from octavo.tasks.prediction import Detection, Prediction
from octavo.tasks.statistics import Statistic

CONFIDENT = 0.25  # a detection above this is shown, and in the reference it counts as an object


class Matches(Tally[Boxes]):
    def __init__(self) -> None:
        self._labelled, self._compared = Matcher(), Matcher()

    def against_label(self, answer: Boxes, sample: Sample, placement: Placement) -> None:
        objects = np.reshape(
            [(b.x, b.y, b.x + b.width, b.y + b.height, b.crowd, b.label) for b in sample.boxes or ()], (-1, 6)
        )
        objects[:, :4] *= np.tile(placement.size, 2)
        corners = placement.undo(answer.rows[:, :4].reshape(-1, 2, 2)).reshape(-1, 4)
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
            statistics["map"] = precision = self._labelled.statistic()
            statistics["map50"] = precision.at_half()
        if self._compared.images:
            precision = self._compared.statistic()
            statistics |= {"agreement": precision.at_half(), "agreement_map": precision}
        return statistics

    def per_class(self) -> dict[int, float]:
        precision = self._labelled.statistic()
        scores = precision.by_class(np.ones((1, precision.images), np.float32))
        return {label: float(score[0]) for label, score in scores.items()}


class Detect(Task[Boxes]):
    metric = "map"
    closeness = "agreement"
    decoders = yolo.DECODERS
    needs_decoder = True

    def decode(self, outputs: Outputs) -> Boxes:
        if self.own:
            return Boxes(suppress(self.own_array(outputs, 6, "rows of left, top, right, bottom, score and class")))
        assert self.spec.decode
        return yolo.decode(self.spec.decode, list(outputs.values()), self.size, self.spec.anchors)

    def tally(self) -> Matches:
        return Matches()

    def has_label(self, sample: Sample) -> bool:
        return sample.boxes is not None

    def class_count(self, answer: Boxes) -> int | None:
        return answer.classes

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        return 100 - statistics["agreement_map"].value

    def explain(self, answer: Boxes, image: str, placement: Placement, classes: Sequence[str]) -> Prediction:
        rows = answer.rows[answer.rows[:, 4] > CONFIDENT]
        corners = placement.undo(rows[:, :4].reshape(-1, 2, 2)).clip(0, placement.size).reshape(-1, 4).round(1)
        boxes = (
            Detection(label=class_name(classes, int(index)), index=int(index), score=score, box=box)
            for (score, index), box in zip(rows[:, 4:].tolist(), corners.tolist(), strict=True)
        )
        return Prediction(image=image, boxes=tuple(boxes))
