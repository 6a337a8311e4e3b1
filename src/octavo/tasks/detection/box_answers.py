"""The last nodes of a detector that gives finished answers: the best candidates, and their NMS.

`boxes.py` does the same in NumPy, with the same limits.
"""

from dataclasses import dataclass

import numpy as np

from octavo.config.spec import Reading
from octavo.metrics.precision import MAX_DETECTIONS, MIN_SCORE
from octavo.tasks.decoder import Post
from octavo.tasks.detection.boxes import MAX_CANDIDATES, MAX_OVERLAP, Boxes

DETECTIONS = "detections"
IN_GRAPH = Reading(
    form="rows", outputs=(DETECTIONS,), columns=("box", "score", "class"), boxes="corners", units="pixels"
)
APART = 4  # each class's boxes are moved aside by so many of the input's widths, so that one NMS serves all classes


@dataclass(frozen=True)
class Found:
    """Tensors with a row for each candidate of the whole batch. `extras` has `extra_columns`, such as keypoints."""

    corners: str
    scores: str
    classes: str
    images: str
    extras: str | None = None
    extra_columns: int = 0


def best_class(post: Post, scores: str) -> tuple[str, str]:
    """Each row's highest value and its column."""
    return post.op("ReduceMax", scores, axes=[1]), post.as_float(post.op("ArgMax", scores, axis=1))


def as_corners(post: Post, centres: str, sides: str) -> str:
    half = post.op("Mul", sides, 0.5)
    return post.op("Concat", post.op("Sub", centres, half), post.op("Add", centres, half), axis=1)


def image_numbers(post: Post, table: str) -> str:
    """The number of the image, for each row of a batch of tables."""
    return post.op("Expand", _batch_column(post), post.op("Slice", post.op("Shape", table), [0], [2]))


def _batch_column(post: Post) -> str:
    return post.op("Unsqueeze", post.op("Range", np.array(0), post.batch_size(), np.array(1)), [1])


def give_detections(post: Post, found: Found, width: int, *, suppress: bool = True) -> None:
    op = post.op
    extras = [found.extras] if found.extras else []
    # With blank rows at the end, there are always enough to choose from.
    table = op("Concat", found.corners, found.scores, found.classes, *extras, axis=1)
    table = op("Pad", table, [0, 0, MAX_DETECTIONS, 0])
    is_own = op("Equal", op("Reshape", found.images, [1, -1]), _batch_column(post))
    own = op("Where", is_own, op("Reshape", found.scores, [1, -1]), 0.0)
    scores = op("Pad", own, [0, 0, 0, MAX_DETECTIONS])  # a row for each image, with 0 for the others' candidates
    if suppress:
        count = op("Min", op("Slice", op("Shape", table), [0], [1]), [MAX_CANDIDATES])
        scores, order = post.ops("TopK", 2, scores, count)
        rows = op("Gather", table, order)
        aside = op("Mul", post.columns(rows, 5, 6), np.array([APART * width, 0] * 2, np.float32))
        listed = op("Unsqueeze", scores, [1])
        moved = op("Add", post.columns(rows, 0, 4), aside)
        scores = op("Squeeze", post.suppressed(moved, listed, MAX_DETECTIONS, MAX_OVERLAP, MIN_SCORE), [1])
    scores, best = post.ops("TopK", 2, scores, [MAX_DETECTIONS])
    rows = op("Gather", table, op("GatherElements", order, best, axis=1) if suppress else best)
    rows = op("Where", op("Greater", op("Unsqueeze", scores, [2]), MIN_SCORE), rows, 0.0)
    post.give(DETECTIONS, rows, np.float32, [MAX_DETECTIONS, 6 + found.extra_columns])


def same_boxes(found: Boxes, expected: Boxes) -> bool:
    """Whether each has most of the other's rows. Ties in score or overlap may fall either way."""
    if not len(found.rows) or not len(expected.rows):
        return bool(np.r_[found.rows[:, 4], expected.rows[:, 4]].max(initial=0) < 2 * MIN_SCORE)
    near = np.asarray(np.isclose(found.table[:, None], expected.table, rtol=0.01, atol=0.02).all(axis=2))
    return bool(min(near.any(axis=0).mean(), near.any(axis=1).mean()) >= 0.7)
