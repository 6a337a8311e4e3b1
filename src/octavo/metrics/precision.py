"""COCO's mean average precision (Lin et al., 2014), kept in 16 bytes a detection.

Each image's detections are matched to its objects as the image goes by, and only the outcome is kept, because an
interval needs the sum again with images left out. The tests hold the result against faster-coco-eval's.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from octavo.core.arrays import Array
from octavo.metrics.statistics import MeanOverClasses

MIN_SCORE = 0.005  # that a detection needs
MAX_DETECTIONS = 100  # in an image
OVERLAPS = np.linspace(0.5, 0.95, 10)  # the thresholds of IoU
THRESHOLDS = len(OVERLAPS)
RECALLS = np.linspace(0, 1, 101)
# `hit` and `ignored` hold one bit for each threshold.
FOUND = np.dtype([("image", "i4"), ("label", "i4"), ("score", "f4"), ("hit", "u2"), ("ignored", "u2")])
OBJECT = np.dtype([("image", "i4"), ("label", "i4")])


@dataclass(frozen=True)
class AveragePrecision(MeanOverClasses):
    """In percent, over the classes that have objects and the first `thresholds` values of IoU."""

    found: Array
    objects: Array
    samples: int
    thresholds: int = THRESHOLDS

    def at_half(self) -> "AveragePrecision":
        return replace(self, thresholds=1)

    def by_class(self, weights: NDArray[np.float32]) -> dict[int, NDArray[np.float64]]:
        scores = {}
        for label in np.unique(self.objects["label"]).tolist():
            found = self.found[self.found["label"] == label]
            found = found[np.argsort(-found["score"], kind="stable")]
            objects = weights[:, self.objects["image"][self.objects["label"] == label]].sum(axis=1, dtype=np.float64)
            area = np.mean([_area(found, weights, objects, 1 << bit) for bit in range(self.thresholds)], axis=0)
            scores[label] = np.where(objects > 0, 100 * area, np.nan)
        return scores


def _area(found: Array, weights: NDArray[np.float32], objects: NDArray[np.float64], bit: int) -> Array:
    """The mean, over 101 recalls, of the best precision at that recall or above. Both change only at a hit."""
    found = found[found["ignored"] & bit == 0]
    hits = np.flatnonzero(found["hit"] & bit)
    if not len(hits):
        return np.zeros(len(weights))
    counted = weights[:, found["image"][: hits[-1] + 1]]
    true = counted[:, hits].cumsum(axis=1, dtype=np.float64)
    precision = true / np.maximum(counted.cumsum(axis=1)[:, hits], 1)
    best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    reached = np.searchsorted(RECALLS, true / np.maximum(objects, 1)[:, None], side="right")
    return np.asarray((best * np.diff(reached, axis=1, prepend=0)).sum(axis=1) / len(RECALLS))


class Matcher:
    """Collects images. Boxes are rows of left, top, right, bottom, a score or a crowd flag, and a class."""

    def __init__(self) -> None:
        self._found = bytearray()
        self._objects = bytearray()
        self.images = 0

    def add(self, detections: Array, objects: Array, overlaps: Array | None = None) -> Array:
        """Returns the image's detections as `FOUND` records.

        `overlaps` has a row for each detection and a column for each object. It defaults to the IoU of their boxes.
        """
        found = _match(detections, objects, box_overlaps(detections, objects) if overlaps is None else overlaps)
        found["image"] = self.images
        self._found += found.tobytes()
        self._objects += np.array([(self.images, label) for label in objects[objects[:, 4] == 0, 5]], OBJECT).tobytes()
        self.images += 1
        return found

    def statistic(self) -> AveragePrecision:
        """Shares this matcher's memory, so ask for it after the last image."""
        return AveragePrecision(np.frombuffer(self._found, FOUND), np.frombuffer(self._objects, OBJECT), self.images)


def box_overlaps(detections: Array, objects: Array) -> NDArray[np.float64]:
    """Intersection over union. For a crowd, it is the share of the detection that lies inside it."""
    ours, theirs = detections[:, None, :4].astype(np.float64), objects[None, :, :4].astype(np.float64)
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared = sides.clip(0).prod(axis=2)
    own, other = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (ours, theirs))
    union = np.where(objects[:, 4] > 0, own, own + other - shared)
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))


def _match(detections: Array, objects: Array, overlaps: Array) -> Array:
    """COCO's greedy rule, at every threshold at once.

    The surest detection goes first, and takes the free object of its class that it overlaps most. One that finds
    none but lies on a crowd is ignored, and a crowd takes any number of them.
    """
    found = np.zeros(len(detections), FOUND)
    found["label"], found["score"] = detections[:, 5], detections[:, 4]
    overlaps = np.where(detections[:, 5:6] == objects[:, 5], overlaps, 0)
    crowd, bits = objects[:, 4] > 0, 1 << np.arange(THRESHOLDS)
    free = np.tile(~crowd, (THRESHOLDS, 1))
    contested = np.flatnonzero((overlaps >= OVERLAPS[0]).any(axis=1))
    for index in contested[np.argsort(-detections[contested, 4], kind="stable")]:
        near = overlaps[index] >= OVERLAPS[:, None]
        offers = np.where(near & free, overlaps[index], -1)
        best = len(objects) - 1 - offers[:, ::-1].argmax(axis=1)  # a tie goes to the last object, as in COCO's code
        hit = offers.max(axis=1) > 0
        free[hit, best[hit]] = False
        ignored = ~hit & (near & crowd).any(axis=1)
        found["hit"][index], found["ignored"][index] = bits @ (hit | ignored), bits @ ignored
    return found
