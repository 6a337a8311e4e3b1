"""Scores of detections: matched to labelled objects, or to what the reference finds with confidence."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from octavo.core.arrays import Array
from octavo.datasets.dataset import LabelKind
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.expected_precision import PAIR, expected_drop, pairs
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.precision import Matcher
from octavo.metrics.statistics import Estimate, Statistic
from octavo.tasks.detection.boxes import Boxes
from octavo.tasks.scoring import Scoring

NOTHING_FOUND = "The float model finds next to nothing in these images. Check the preprocessing and the decoder."
LEAST_MAP = 5.0

MAP = Metric("map", "mAP", floor=lambda classes: LEAST_MAP)
MAP50 = Metric("map50", "mAP50")
AGREEMENT = Metric(
    "agreement",
    "agreement (mAP50)",
    limit=Limit("min_agreement", 80.0, "mAP50 against the float model's boxes is {}"),
    tolerance=95,
    when_unknown=NOTHING_FOUND,
)
AGREEMENT_MAP = Metric("agreement_map", "agreement (mAP)")

# Beside masks or keypoints, a bare "mAP" could be either one's.
BOX_MAP, BOX_MAP50, BOX_AGREEMENT, BOX_AGREEMENT_MAP = (
    replace(metric, words=f"box {metric.words}") for metric in (MAP, MAP50, AGREEMENT, AGREEMENT_MAP)
)

CONFIDENT = 0.25  # a detection above this is shown, and in the reference it counts as an object

Found = TypeVar("Found", bound=Boxes)


class Matches(Accumulator[Found]):
    def __init__(self) -> None:
        self._labelled, self._compared, self._pairs = Matcher(), Matcher(), bytearray()

    def against_label(self, answer: Found, sample: Sample) -> None:
        self._labelled.add(in_image(answer.rows, sample), labelled_objects(sample))

    def against_reference(self, answer: Found, reference: Found) -> float:
        objects = confident_objects(reference)
        self._pairs += pairs(self._compared.images, answer.rows, reference.rows).tobytes()
        return _changes(self._compared.add(answer.rows, objects), objects)

    def statistics(self) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {}
        if self._labelled.images:
            statistics[MAP.name] = precision = self._labelled.statistic()
            statistics[MAP50.name] = precision.at_half()
        if self._compared.images:
            precision = self._compared.statistic()
            statistics |= {AGREEMENT.name: precision.at_half(), AGREEMENT_MAP.name: precision}
        return statistics

    def expected_drops(self, reference: Self) -> dict[str, Estimate]:
        if not reference._labelled.images or not self._compared.images:
            return {}
        found = expected_drop(reference._labelled.statistic(), np.frombuffer(self._pairs, PAIR))
        return {MAP.name: found} if found else {}

    def per_class(self) -> dict[int, float]:
        return self._labelled.statistic().per_class

    def class_counts(self) -> Counter[int]:
        return Counter(self._labelled.statistic().objects["label"].tolist())


class ShapeMatches(Matches[Found]):
    """The boxes' scores, and the same again with a finer shape in place of the box, such as a mask."""

    # The shape's mAP with labels, and its mAP50 and mAP against the reference.
    shape_metrics: ClassVar[tuple[Metric, Metric, Metric]]

    def __init__(self) -> None:
        super().__init__()
        self._labelled_shapes, self._compared_shapes = Matcher(), Matcher()

    @abstractmethod
    def label_overlaps(self, answer: Found, sample: Sample, objects: Array) -> Array | None:
        """From 0 to 1, for each detection and object. None where the labels are only boxes. It may mark crowds."""

    @abstractmethod
    def reference_overlaps(self, answer: Found, reference: Found, objects: Array) -> Array:
        """The same for the reference's first detections, which are the `objects`. It may mark crowds too."""

    def against_label(self, answer: Found, sample: Sample) -> None:
        super().against_label(answer, sample)
        objects = labelled_objects(sample)
        if (overlaps := self.label_overlaps(answer, sample, objects)) is not None:
            self._labelled_shapes.add(answer.rows, objects, overlaps)

    def against_reference(self, answer: Found, reference: Found) -> float:
        objects = confident_objects(reference)
        found = self._compared_shapes.add(answer.rows, objects, self.reference_overlaps(answer, reference, objects))
        return max(super().against_reference(answer, reference), _changes(found, objects))

    def statistics(self) -> dict[str, Statistic]:
        (labelled, agreement, agreement_map), statistics = self.shape_metrics, super().statistics()
        if self._labelled_shapes.images:
            statistics[labelled.name] = self._labelled_shapes.statistic()
        if self._compared_shapes.images:
            precision = self._compared_shapes.statistic()
            statistics |= {agreement.name: precision.at_half(), agreement_map.name: precision}
        return statistics

    def per_class(self) -> dict[int, float]:
        return self._labelled_shapes.statistic().per_class if self._labelled_shapes.images else super().per_class()


def metrics_of_shape(name: str, words: str, limit: Limit) -> tuple[Metric, Metric, Metric]:
    """Those of boxes under other names, such as mask_map, mask_agreement and mask_agreement_map."""
    labelled, agreement, agreement_map = (
        replace(metric, name=f"{name}_{metric.name}", words=f"{words} {metric.words}")
        for metric in (MAP, AGREEMENT, AGREEMENT_MAP)
    )
    return labelled, replace(agreement, limit=limit), agreement_map


class ObjectScoring(Scoring[Found]):
    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        return 100 - min(scores[name].value for name in self.substitutes.values())

    def class_count(self, answer: Found) -> int | None:
        return answer.classes


class BoxScoring(ObjectScoring[Boxes]):
    accumulator = Matches[Boxes]
    with_labels = (MAP,)
    labels = ("boxes",)
    against_float = (AGREEMENT,)
    reported = (MAP50, AGREEMENT_MAP)
    substitutes = {MAP.name: AGREEMENT_MAP.name, MAP50.name: AGREEMENT.name}


class ShapeScoring(ObjectScoring[Found]):
    """Judges a finer shape, such as a mask, and beside it the boxes. `kind` is that of the shape's labels."""

    def __init__(self, accumulator: type[ShapeMatches[Found]], kind: LabelKind) -> None:
        labelled, agreement, agreement_map = accumulator.shape_metrics
        self.accumulator, self.labels = accumulator, ("boxes", kind)
        self.with_labels = (labelled, BOX_MAP)
        self.against_float = (agreement, BOX_AGREEMENT)
        self.reported = (BOX_MAP50, BOX_AGREEMENT_MAP, agreement_map)
        self.substitutes = {labelled.name: agreement_map.name, **BoxScoring.substitutes}


def in_image(rows: Array, sample: Sample) -> Array:
    """Detections in the image's own pixels."""
    corners = sample.image_framing.undo(rows[:, :4].reshape(-1, 2, 2)).reshape(-1, 4)
    return np.column_stack([corners, rows[:, 4:]])


def labelled_objects(sample: Sample) -> Array:
    """Rows of corners in the image's pixels, whether it is a crowd, and its class."""
    boxes = sample.record.boxes or ()
    objects = np.array([(b.x, b.y, b.x + b.width, b.y + b.height, b.crowd, b.label) for b in boxes], float)
    return np.asarray(objects.reshape(-1, 6) * (*sample.image_framing.size * 2, 1, 1))


def confident_objects(reference: Boxes) -> Array:
    return np.asarray(reference.rows[reference.rows[:, 4] > CONFIDENT] * (1, 1, 1, 1, 0, 1))


def _changes(found: Array, objects: Array) -> float:
    """The objects that are no longer shown, and the detections that are shown anew."""
    shown = found[found["score"] > CONFIDENT]
    kept = int((shown["hit"] & 1).sum())
    return float(len(objects) - kept + len(shown) - kept)
