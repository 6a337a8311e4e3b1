"""The outputs of DETR and its successors: one box for each query, as shares of the input, and no NMS."""

from collections.abc import Sequence

import numpy as np

from octavo.core.arrays import Array, are_whole, sigmoid, softmax, within_unit
from octavo.metrics.precision import MAX_DETECTIONS
from octavo.tasks.detection.boxes import Boxes, as_corners, best_first
from octavo.tasks.detection.yolo import Known


def detr(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """Logits under one softmax, whose last class is "no object"."""
    if (found := boxes_and_logits(outputs)) is None:
        return None
    scores = softmax(found[1])[:, :-1]
    rows = np.column_stack([_in_pixels(found[0], known), scores.max(axis=1), scores.argmax(axis=1)])
    return Boxes(best_first(rows, MAX_DETECTIONS), scores.shape[1])


def rtdetr(outputs: Sequence[Array], known: Known) -> Boxes | None:
    """A sigmoid for each class, so a query may give several. Ultralytics joins boxes and scores, or picks the best."""
    if found := boxes_and_logits(outputs):
        centres, scores = found[0], found[1] if within_unit(found[1]) else sigmoid(found[1])
    elif outputs and outputs[0].ndim == 3 and outputs[0].shape[2] > 4:
        centres, scores = outputs[0][0, :, :4], outputs[0][0, :, 4:]
        if scores.shape[1] == 2 and are_whole(scores[:, 1]):
            return Boxes(best_first(np.column_stack([_in_pixels(centres, known), scores]), MAX_DETECTIONS))
    else:
        return None
    query, label = np.unravel_index(np.argsort(-scores, axis=None, kind="stable")[:MAX_DETECTIONS], scores.shape)
    rows = np.column_stack([_in_pixels(centres[query], known), scores[query, label], label])
    return Boxes(best_first(rows, MAX_DETECTIONS), scores.shape[1])


DECODERS = {"detr": detr, "rtdetr": rtdetr}


def boxes_and_logits(outputs: Sequence[Array]) -> tuple[Array, Array] | None:
    tables = [output[0] for output in outputs if output.ndim == 3]
    boxes = next((table for table in tables if table.shape[1] == 4 and within_unit(table)), None)
    others = [table for table in tables if boxes is not None and table is not boxes and len(table) == len(boxes)]
    return (boxes, others[0]) if boxes is not None and others else None


def has_empty_class(logits: Array) -> bool:
    """Most queries find nothing. Under a softmax their last class then wins, and under sigmoids all are negative."""
    return bool((logits.argmax(axis=-1) == logits.shape[-1] - 1).mean() > 0.5 and logits[..., -1].mean() > 0)


def _in_pixels(centres: Array, known: Known) -> Array:
    return np.asarray(as_corners(centres) * np.tile(known.size[::-1], 2))
