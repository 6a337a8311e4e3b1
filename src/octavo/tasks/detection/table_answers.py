"""Candidates from the table that a detector's own graph gives. It suits any such model, but decodes every row first."""

from typing import TYPE_CHECKING

import numpy as np

from octavo.core.arrays import Array, are_whole, within_unit
from octavo.metrics.precision import MAX_DETECTIONS, MIN_SCORE
from octavo.tasks.detection import detr, yolo
from octavo.tasks.detection.box_answers import Found, as_corners, best_class, give_detections
from octavo.tasks.detection.boxes import are_corners

if TYPE_CHECKING:
    from octavo.graph.ending import Ending


def from_yolo_table(ending: "Ending", decoder: str, size: yolo.Size, extra_columns: int = 0) -> bool:
    """`extra_columns` follow the scores, as keypoints do."""
    op, names, arrays = ending.op, list(ending.outputs), list(ending.outputs.values())
    if _from_finished_rows(ending, size, extra_columns):
        return True
    if not (parts := yolo.table_parts(arrays, size, 3 if decoder in ("yolov5", "yolov7") else 1)):
        return False
    trial = np.column_stack([arrays[at][0].T if turned else arrays[at][0] for at, turned in parts])
    tables = [op("Transpose", names[at], perm=[0, 2, 1]) if turned else names[at] for at, turned in parts]
    table = op("Reshape", op("Concat", *tables, axis=2) if len(tables) > 1 else tables[0], [-1, trial.shape[1]])
    table = ending.as_float(table)
    has_objectness, end = not decoder.startswith("yolov8"), trial.shape[1] - extra_columns

    surest = op("ReduceMax", ending.columns(table, 4, 5 if has_objectness else end), axes=[1], keepdims=0)
    picked = ending.where(op("Greater", surest, MIN_SCORE))
    rows = op("Gather", table, picked)
    scores, classes = best_class(ending, ending.columns(rows, 5 if has_objectness else 4, end))
    scores = op("Mul", scores, ending.columns(rows, 4, 5)) if has_objectness else scores
    extras = ending.columns(rows, end) if extra_columns else None
    corners = _corners(ending, ending.columns(rows, 0, 4), picked, trial, decoder, size)
    give_detections(
        ending, Found(corners, scores, classes, op("Div", picked, [len(trial)]), extras, extra_columns), size[1]
    )
    return True


def _corners(ending: "Ending", boxes: str, picked: str, trial: Array, decoder: str, size: yolo.Size) -> str:
    op = ending.op
    if (
        decoder == "yolox"
        and not yolo.is_decoded(trial, size)
        and (places := yolo.grid_places(len(trial), size)) is not None
    ):
        own = ending.as_float(op("Gather", places.astype(np.int32), op("Mod", picked, [len(trial)])))
        strides = ending.columns(own, 2)
        centres = op("Mul", op("Add", ending.columns(boxes, 0, 2), ending.columns(own, 0, 2)), strides)
        return as_corners(ending, centres, op("Mul", op("Exp", ending.columns(boxes, 2)), strides))
    if trial[:, :2].max() <= 2:
        boxes = op("Mul", boxes, np.tile(size[::-1], 2).astype(np.float32))
    return (
        boxes
        if are_corners(trial[:, :4])
        else as_corners(ending, ending.columns(boxes, 0, 2), ending.columns(boxes, 2))
    )


def _from_finished_rows(ending: "Ending", size: yolo.Size, extra_columns: int) -> bool:
    """A fixed number of rows that need no NMS, as YOLOv10 and YOLO26 give."""
    name, trial = next(iter(ending.outputs.items()))
    if trial.shape[2:] != (6 + extra_columns,) or yolo.per_cell(trial, size) or not are_whole(trial[..., 5]):
        return False
    rows = ending.op("Reshape", name, [-1, trial.shape[2]])
    corners, scores, classes = (ending.columns(rows, *span) for span in ((0, 4), (4, 5), (5, 6)))
    extras = ending.columns(rows, 6) if extra_columns else None
    give_detections(
        ending, Found(corners, scores, classes, _images(ending, name), extras, extra_columns), size[1], suppress=False
    )
    return True


def from_queries(ending: "Ending", decoder: str, size: yolo.Size) -> bool:
    """DETR's and RT-DETR's: a box and a score for each class, for each of a fixed number of queries."""
    op, tables = ending.op, {name: x[0] for name, x in ending.outputs.items() if x.ndim == 3}
    if found := detr.boxes_and_logits(list(ending.outputs.values())):
        boxes, shares = (next(name for name, x in tables.items() if np.array_equal(x, part)) for part in found)
        trial = found[1]
    elif tables:
        name, joined = next(iter(tables.items()))
        boxes, shares, trial = ending.columns(name, 0, 4), ending.columns(name, 4), joined[:, 4:]
    else:
        return False
    if decoder == "detr":
        scores, classes = best_class(
            ending, ending.columns(op("Softmax", op("Reshape", shares, [-1, len(trial.T)])), 0, -1)
        )
    elif len(trial.T) == 2 and are_whole(trial[:, 1]):
        scores, classes = (op("Reshape", ending.columns(shares, at, at + 1), [-1, 1]) for at in (0, 1))
    else:  # a query may give several classes
        best, pairs = ending.ops("TopK", 2, op("Reshape", shares, [0, -1]), [min(MAX_DETECTIONS, trial.size)])
        boxes = op("GatherND", boxes, op("Unsqueeze", op("Div", pairs, [len(trial.T)]), [2]), batch_dims=1)
        scores = op("Reshape", best if within_unit(trial) else op("Sigmoid", best), [-1, 1])
        classes = op("Reshape", ending.as_float(op("Mod", pairs, [len(trial.T)])), [-1, 1])
    rows = op("Mul", op("Reshape", boxes, [-1, 4]), np.tile(size[::-1], 2).astype(np.float32))
    corners = as_corners(ending, ending.columns(rows, 0, 2), ending.columns(rows, 2))
    give_detections(ending, Found(corners, scores, classes, _images(ending, boxes)), size[1], suppress=False)
    return True


def _images(ending: "Ending", table: str) -> str:
    """The number of the image, for each row of a batch of tables."""
    op = ending.op
    numbers = op("Unsqueeze", op("Range", np.array(0), ending.batch_size(), np.array(1)), [1])
    return op("Expand", numbers, op("Slice", op("Shape", table), [0], [2]))
