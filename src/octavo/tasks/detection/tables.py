"""A YOLO's table: a row for each cell or anchor, with a box, perhaps an objectness, and a score for each class."""

import numpy as np

from octavo.config.spec import OutputBoxes, Reading
from octavo.core.arrays import Array, Outputs, sigmoid, within_unit
from octavo.metrics.precision import MIN_SCORE
from octavo.tasks.decoder import Post
from octavo.tasks.detection import box_answers, grids
from octavo.tasks.detection.box_answers import Found, best_class, give_detections
from octavo.tasks.detection.box_decoder import LARGEST_SHARE, BoxDecoder
from octavo.tasks.detection.boxes import MAX_CANDIDATES, Boxes, are_corners, as_corners, from_scores
from octavo.tasks.recogniser import ModelInfo

ANCHORED = ("yolov5", "yolov7")


class Table(BoxDecoder):
    """One output, or the boxes and then the scores as two."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or self._choose(model)
        tables = [model.values[name] for name in names]
        if {x.ndim for x in tables} != {3} or len({len(grids.as_rows(x, self.size)) for x in tables}) > 1:
            raise self.misfit(model, "a table with a row for each candidate")
        self._transposed = {name: grids.is_transposed(model.values[name], self.size) for name in names}
        rows, anchored = self._rows(model.values), self.spec.decode in ANCHORED
        if self.extras:  # masks and poses come in the same form from either kind of YOLO
            anchored = grids.per_cell(tables[0], self.size) > 1
        self._first_class = 5 if anchored or self.spec.decode in ("yolov6", "yolox") else 4
        self._end = rows.shape[1] - self.extras
        if self._end <= self._first_class or grids.per_cell(tables[0], self.size) == (1 if anchored else 3):
            raise self.misfit(model, f"rows of a box and scores, {'three' if anchored else 'one'} for each cell")
        self._places = grids.places(len(rows), self.size)
        if not stated.boxes and (other := self._other_family(rows, model)):
            raise self.misfit(model, f"other rows than these, which decode={other} reads")
        boxes = stated.boxes or self._box_form(rows)
        if boxes == "cells" and self._places is None:
            raise self.misfit(model, "a row for each cell of the grids at strides 8, 16 and 32")
        in_shares = boxes != "cells" and rows[:, :2].max() <= LARGEST_SHARE
        return Reading(
            form="table",
            outputs=names,
            scores=stated.scores or ("logits" if rows[:, 4 : self._end].min() < -0.01 else "probabilities"),
            boxes=boxes,
            units=stated.units or ("shares" if in_shares else "pixels"),
        )

    def _choose(self, model: ModelInfo) -> tuple[str, ...]:
        tables = {name: grids.as_rows(x, self.size) for name, x in model.values.items() if x.ndim == 3}
        if on_grids := [name for name in tables if grids.per_cell(model.values[name], self.size)]:
            tables = {name: tables[name] for name in on_grids}
        if len(tables) == 2 and any(table.shape[1] == 4 for table in tables.values()):
            # With four classes, the boxes are the table that holds more than scores.
            return tuple(sorted(tables, key=lambda name: (tables[name].shape[1] != 4, bool(within_unit(tables[name])))))
        if len({table.shape for table in tables.values()}) > 1:
            raise self.ambiguous(model, list(tables), "the table")
        # A model that was trained with auxiliary branches, as YOLOv9 is, gives their tables before its main one.
        return tuple(tables)[-1:]

    def _other_family(self, rows: Array, model: ModelInfo) -> str | None:
        """The tables of YOLOX and YOLOv8 have as many rows, so each decoder could misread the other's."""
        if self.extras or self._places is None or len(self._transposed) > 1:
            return None
        (transposed,) = self._transposed.values()
        if self._first_class == 5:
            return "yolov8" if transposed and rows.shape[1] - 4 == (model.classes or 80) else None
        return "yolox" if not transposed and rows[:, :4].min() < 0 and not is_decoded(rows, self.size) else None

    def _box_form(self, rows: Array) -> OutputBoxes:
        if self.spec.decode in ("yolox", "yolov6") and not is_decoded(rows, self.size):
            return "cells"
        return "corners" if self._first_class == 4 and are_corners(rows[:, :4]) else "centres"

    def _rows(self, outputs: Outputs) -> Array:
        parts = [outputs[name][0].T if turned else outputs[name][0] for name, turned in self._transposed.items()]
        return (np.column_stack(parts) if len(parts) > 1 else parts[0]).astype(np.float32, copy=False)

    def decode(self, outputs: Outputs) -> Boxes:
        rows, has_objectness = self._rows(outputs), self._first_class == 5
        activate = sigmoid if self.reading.scores == "logits" else np.asarray
        surest = rows[:, 4] if has_objectness else rows[:, 4 : self._end].max(axis=1)
        picked = np.flatnonzero(activate(surest) > MIN_SCORE)
        rows = rows[picked]
        scores = activate(rows[:, self._first_class : self._end]) * (activate(rows[:, 4:5]) if has_objectness else 1)
        if self.reading.boxes == "cells":
            assert self._places is not None
            corners = from_cells(rows, self._places[picked, :2], self._places[picked, 2:])
        else:
            corners = self.corners(rows[:, :4])
        return from_scores(corners, scores, rows[:, self._end :])

    def write(self, post: Post) -> bool:
        op, has_objectness = post.op, self._first_class == 5
        count, width = self._rows(post.outputs).shape

        def activate(scores: str) -> str:
            return op("Sigmoid", scores) if self.reading.scores == "logits" else scores

        tables = [
            op("Transpose", name, perm=[0, 2, 1]) if turned else name for name, turned in self._transposed.items()
        ]
        table = post.as_float(op("Reshape", op("Concat", *tables, axis=2) if tables[1:] else tables[0], [-1, width]))
        surest = op("ReduceMax", post.columns(table, 4, 5 if has_objectness else self._end), axes=[1], keepdims=0)
        picked = post.passing(activate(surest), MIN_SCORE, MAX_CANDIDATES)
        rows = op("Gather", table, picked)
        scores, classes = best_class(post, activate(post.columns(rows, self._first_class, self._end)))
        scores = op("Mul", scores, activate(post.columns(rows, 4, 5))) if has_objectness else scores
        if self.reading.boxes == "cells":
            assert self._places is not None
            own = post.as_float(op("Gather", self._places.astype(np.int32), op("Mod", picked, [count])))
            strides = post.columns(own, 2)
            centres = op("Mul", op("Add", post.columns(rows, 0, 2), post.columns(own, 0, 2)), strides)
            corners = box_answers.as_corners(post, centres, op("Mul", op("Exp", post.columns(rows, 2, 4)), strides))
        else:
            corners = self.write_corners(post, post.columns(rows, 0, 4))
        extras = post.columns(rows, self._end) if self.extras else None
        found = Found(corners, scores, classes, op("Div", picked, [count]), extras, self.extras)
        give_detections(post, found, self.size[1])
        return True


def from_cells(rows: Array, cells: Array, strides: Array | float) -> Array:
    """Corners from YOLOX's form of a box: an offset in its cell, and the logarithm of its size in cells."""
    return as_corners(np.column_stack([rows[:, :2] + cells, np.exp(rows[:, 2:4].clip(max=20))]) * strides)


def is_decoded(rows: Array, size: grids.Size) -> bool:
    """An offset in a cell is about 0.5 anywhere. A decoded centre is about half the input, or follows its cell."""
    if rows[:, :2].mean() > min(size) / 8:
        return True
    if (places := grids.places(len(rows), size)) is None:
        return False
    return bool(abs(rows[:, :2] - (places[:, :2] + 0.5) * places[:, 2:] / size[::-1]).mean() < 0.1)


def families(table: Array, model: ModelInfo) -> list[str]:
    """The decoders that fit a table with a row for each cell of a YOLO's grids, or for each anchor there."""
    assert model.size
    if grids.per_cell(table, model.size) > 1:
        return ["yolov5"]
    rows = grids.as_rows(table, model.size)
    apart = any(x.ndim == 3 and grids.as_rows(x, model.size).shape == (len(rows), 4) for x in model.values.values())
    with_objectness = "yolov6" if rows.shape[1] > 5 and (rows[:, 4] == 1).all() else "yolox"
    # Without names, COCO's 80 classes are the likeliest.
    by_width = {4: "yolov8", 5: with_objectness}.get(rows.shape[1] - (model.classes or 80))
    if model.stated_task or apart or rows.shape[1] == 5:
        return ["yolov8"]
    if by_width or grids.is_transposed(table, model.size):
        return [by_width or "yolov8"]
    return ["yolox", "yolov8"] if with_objectness == "yolox" and is_decoded(rows, model.size) else [with_objectness]


def score_columns(rows: Array) -> int:
    """How many columns after the box hold nothing but numbers from 0 to 1."""
    return int(np.argmin([*within_unit(rows[:, 4:], axis=0), False]))
