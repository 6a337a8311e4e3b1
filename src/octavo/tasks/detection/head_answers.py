"""Candidates straight from a YOLO's last convolutions, in place of the graph's own decoder.

Nearly all cells hold no object. So each stride's scores are first looked at in 8 bits, and only the cells that pass
are computed in full and decoded. `heads.py` has the same formulas in NumPy.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from octavo.config.spec import Spec
from octavo.metrics.precision import MIN_SCORE
from octavo.tasks.decoder import Post
from octavo.tasks.detection import grids
from octavo.tasks.detection.box_answers import Found, as_corners, best_class, give_detections

if TYPE_CHECKING:
    from octavo.graph.postprocess import Head

MIN_LOGIT = math.log(MIN_SCORE / (1 - MIN_SCORE))
Levels = dict[int, list["Head"]]  # by stride, finest first


def from_heads(post: Post, spec: Spec, size: grids.Size) -> bool:
    levels: Levels = {}
    for head in post.heads:
        if stride := grids.stride_of(head.shape[1:], size):
            levels.setdefault(stride, []).append(head)
    levels = dict(sorted(levels.items()))
    if len({tuple(head.shape[0] for head in heads) for heads in levels.values()}) != 1:
        return False
    family = {"yolov5": _yolov5, "yolov7": _yolov5, "yolox": _yolox}.get(str(spec.decode), _yolov8)
    if found := family(post, levels, spec, size):
        give_detections(post, found, size[1])
    return found is not None


def _yolov5(post: Post, levels: Levels, spec: Spec, size: grids.Size) -> Found | None:
    from octavo.graph.anchors import from_tail

    op, heads = post.op, [head for level in levels.values() for head in level]
    anchors = spec.anchors or from_tail(post.source, [head.name for head in heads], size)
    if not anchors or not len(anchors) == len(heads) == len(levels):
        return None
    sides = np.array(sorted(anchors, key=lambda row: float(np.mean(row))), np.float32).reshape(len(levels), -1, 2)
    count, width = sides.shape[1], heads[0].shape[0] // sides.shape[1]
    rows, cells, level, images = _cells_that_pass(post, levels, 0, range(4, count * width, width))
    rows = op("Reshape", rows, [-1, count, width])
    first = op("Sigmoid", post.columns(rows, 0, 5))
    shifts = op("Sub", op("Mul", post.columns(first, 0, 2), 2.0), 0.5)
    centres = op(
        "Mul", op("Add", shifts, op("Unsqueeze", cells, [1])), op("Unsqueeze", _strides(post, levels, level), [1])
    )
    growth = post.columns(first, 2, 4)
    sizes = op("Mul", op("Mul", growth, growth), op("Gather", 4 * sides, op("Reshape", level, [-1])))
    logits, classes = best_class(post, op("Reshape", post.columns(rows, 5), [-1, width - 5]))
    scores = op("Mul", op("Sigmoid", logits), op("Reshape", post.columns(first, 4), [-1, 1]))
    corners = as_corners(post, op("Reshape", centres, [-1, 2]), op("Reshape", sizes, [-1, 2]))
    return Found(corners, scores, classes, op("Tile", images, [1, count]))


def _yolox(post: Post, levels: Levels, spec: Spec, size: grids.Size) -> Found | None:
    op, ordered = post.op, {}
    for stride, heads in levels.items():
        ordered[stride] = sorted(heads, key=lambda head: {4: 0, 1: 1}.get(head.shape[0], 2))
    apart = len(next(iter(ordered.values()))) == 3
    rows, cells, level, images = _cells_that_pass(post, ordered, int(apart), [0 if apart else 4])
    strides = _strides(post, levels, level)
    centres = op("Mul", op("Add", post.columns(rows, 0, 2), cells), strides)
    sizes = op("Mul", op("Exp", post.columns(rows, 2, 4)), strides)
    logits, classes = best_class(post, post.columns(rows, 5))
    scores = op("Mul", op("Sigmoid", logits), op("Sigmoid", post.columns(rows, 4, 5)))
    return Found(as_corners(post, centres, sizes), scores, classes, images)


def _yolov8(post: Post, levels: Levels, spec: Spec, size: grids.Size) -> Found | None:
    op, first = post.op, next(iter(levels.values()))
    if len(first) != 2:
        return None
    if first[0].shape[0] / 4 not in grids.BINS or first[0].shape[0] == len(spec.classes or ()) != first[1].shape[0]:
        levels = {stride: heads[::-1] for stride, heads in levels.items()}
    box_channels, class_count = (head.shape[0] for head in next(iter(levels.values())))
    rows, cells, level, images = _cells_that_pass(post, levels, 1, range(class_count))
    distances = post.columns(rows, 0, box_channels)
    if (bins := box_channels // 4) > 1:
        shares = op("Softmax", op("Reshape", distances, [-1, bins]))
        distances = op("Reshape", op("MatMul", shares, np.arange(bins, dtype=np.float32)[:, None]), [-1, 4])
    outwards = op("Mul", distances, np.array([-1, -1, 1, 1], np.float32))
    corners = op("Add", op("Tile", op("Add", cells, 0.5), [1, 2]), outwards)
    logits, classes = best_class(post, post.columns(rows, box_channels))
    return Found(op("Mul", corners, _strides(post, levels, level)), op("Sigmoid", logits), classes, images)


def _cells_that_pass(post: Post, levels: Levels, deciding: int, channels: Sequence[int]) -> tuple[str, str, str, str]:
    """For the cells where one of these channels of the `deciding` head is a high enough logit.

    Returns the outputs of all heads side by side, x and y in the grid, the number of the level, and that of the image.
    """
    op, rows, places = post.op, [], []
    for number, heads in enumerate(levels.values()):
        cells, (_, height, width) = post.above(heads[deciding], channels, MIN_LOGIT), heads[0].shape
        rows.append(op("Concat", *(post.rows(head, cells) for head in heads), axis=1))
        digits = op("Div", op("Unsqueeze", cells, [1]), [1, width, height * width, 1])
        places.append(op("Add", op("Mod", digits, [width, height, 1 << 30, 1]), [0, 0, 0, number]))
    place = op("Concat", *places, axis=0)
    cells = post.as_float(post.columns(place, 0, 2))
    return op("Concat", *rows, axis=0), cells, post.columns(place, 3), post.columns(place, 2, 3)


def _strides(post: Post, levels: Levels, level: str) -> str:
    return post.op("Gather", np.array(list(levels), np.float32), level)
