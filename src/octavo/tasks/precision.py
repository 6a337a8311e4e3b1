"""COCO's mean average precision (Lin et al., 2014), kept in 16 bytes a detection.

faster-coco-eval matches each image's detections to its objects as the image goes by. The sum over images is done
here, because an interval needs it again with images left out, and the library holds every box until the end.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = 10  # of IoU, from 0.5 to 0.95
RECALLS = np.linspace(0, 1, 101)
# `hit` and `ignored` hold one bit for each threshold.
FOUND = np.dtype([("image", "i4"), ("label", "i4"), ("score", "f4"), ("hit", "u2"), ("ignored", "u2")])
OBJECT = np.dtype([("image", "i4"), ("label", "i4")])


@dataclass(frozen=True)
class AveragePrecision:
    """In percent, over the classes that have objects and the first `thresholds` values of IoU."""

    found: NDArray[Any]
    objects: NDArray[Any]
    images: int
    thresholds: int = THRESHOLDS

    @cached_property
    def value(self) -> float:
        return float(self.weighted(np.ones((1, self.images), np.float32))[0])

    def at_half(self) -> "AveragePrecision":
        return replace(self, thresholds=1)

    def weighted(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        """The metric for each row of `weights`, which says how many times each image counts."""
        table = np.array(list(self.by_class(weights).values())).reshape(-1, len(weights))
        present = ~np.isnan(table)
        return np.asarray(np.nansum(table, axis=0) / np.maximum(present.sum(axis=0), 1))

    def by_class(self, weights: NDArray[np.float32]) -> dict[int, NDArray[np.float64]]:
        """NaN where a row of weights leaves a class without objects."""
        scores = {}
        for label in np.unique(self.objects["label"]).tolist():
            found = self.found[self.found["label"] == label]
            found = found[np.argsort(-found["score"], kind="stable")]
            objects = weights[:, self.objects["image"][self.objects["label"] == label]].sum(axis=1, dtype=np.float64)
            area = np.mean([_area(found, weights, objects, 1 << bit) for bit in range(self.thresholds)], axis=0)
            scores[label] = np.where(objects > 0, 100 * area, np.nan)
        return scores


def _area(found: NDArray[Any], weights: NDArray[np.float32], objects: NDArray[np.float64], bit: int) -> NDArray[Any]:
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

    def add(self, detections: NDArray[Any], objects: NDArray[Any]) -> NDArray[Any]:
        """Returns the image's detections as `FOUND` records."""
        # A detection of a class that the image lacks is a miss at any threshold, and most are such.
        contested = np.isin(detections[:, 5], objects[:, 5])
        misses = np.array([(0, label, score, 0, 0) for score, label in detections[~contested, 4:].tolist()], FOUND)
        found = np.concatenate([_match(detections[contested], objects), misses])
        found["image"] = self.images
        self._found += found.tobytes()
        self._objects += np.array([(self.images, label) for label in objects[objects[:, 4] == 0, 5]], OBJECT).tobytes()
        self.images += 1
        return found

    def statistic(self) -> AveragePrecision:
        """Shares this matcher's memory, so ask for it after the last image."""
        return AveragePrecision(np.frombuffer(self._found, FOUND), np.frombuffer(self._objects, OBJECT), self.images)


def _match(detections: NDArray[Any], objects: NDArray[Any]) -> NDArray[Any]:
    from faster_coco_eval import COCO, COCOeval_faster

    labels = sorted({int(label) for label in (*detections[:, 5], *objects[:, 5])})
    if not len(detections):
        return np.zeros(0, FOUND)

    def collection(boxes: NDArray[Any], truth: bool) -> Any:
        records = [
            {
                "id": number,
                "image_id": 0,
                "category_id": int(label),
                "bbox": [left, top, right - left, bottom - top],
                "area": 1.0,
                "iscrowd": int(truth and value),
                "score": value,
            }
            for number, (left, top, right, bottom, value, label) in enumerate(boxes.tolist(), 1)
        ]
        return COCO({"images": [{"id": 0}], "categories": [{"id": n} for n in labels], "annotations": records})

    run = COCOeval_faster(collection(objects, True), collection(detections, False), "bbox", separate_eval=True)
    run.params.areaRng, run.params.maxDets = [[0, 2]], [len(detections)]
    run.evaluate()
    bits, rows = 1 << np.arange(THRESHOLDS), []
    for label, evaluation in zip(labels, run._evalImgs_cpp, strict=True):
        matches, _, scores, _, ignored, *_ = evaluation.__getstate__()
        hit, ignored = (bits @ (np.reshape(flags, (THRESHOLDS, -1)) > 0) for flags in (matches, ignored))
        rows += [(0, label, *row) for row in zip(scores, hit, ignored, strict=True)]
    return np.array(rows, FOUND)
