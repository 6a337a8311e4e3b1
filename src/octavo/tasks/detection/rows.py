"""Finished detections, from a graph that ends in NMS or needs none: a box, a score and a class in each row."""

import re

import numpy as np

from octavo.config.spec import Column, OutputBoxes, Reading, Spec
from octavo.core.arrays import Array, Outputs, are_whole, sigmoid, within_unit
from octavo.metrics.precision import MAX_DETECTIONS
from octavo.tasks.decoder import Post
from octavo.tasks.detection import grids
from octavo.tasks.detection.box_answers import Found, give_detections, image_numbers
from octavo.tasks.detection.box_decoder import LARGEST_SHARE, BoxDecoder
from octavo.tasks.detection.boxes import Boxes, are_corners, best_first
from octavo.tasks.recogniser import ModelInfo

Columns = tuple[Column, ...]
PLAIN: Columns = ("box", "score", "class")
# The orders of one table's columns, the most usual first. "other" is the number of the image.
ORDERS: dict[int, list[Columns]] = {
    6: [PLAIN, ("class", "score", "box"), ("box", "class", "score")],
    7: [("other", "box", "class", "score"), ("other", "box", "score", "class"), ("other", "class", "score", "box")],
}
_NAMES = {"count": "num|count|valid", "box": "box|dets", "score": "score|conf", "class": "class|label|categor"}
_UNFINISHED = re.compile("raw|multiclass|anchor|ind(ex|ices)|mask|keypoint", re.IGNORECASE)


class Rows(BoxDecoder):
    """`reading.columns` says what the outputs hold when laid side by side. A box takes four columns."""

    assumed = ("boxes", "units")

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        values = {name: model.values[name] for name in stated.outputs} or model.values
        names, columns = layout(values, self.extras) or (tuple(values), ())
        if stated.columns:
            names, columns = stated.outputs or names, stated.columns
        self._names, self._columns = names, columns
        try:
            parts = self._parts(model.values)
            boxes = parts["box"][parts["score"][:, 0] > 0]
        except (KeyError, ValueError):
            raise self.misfit(model, "rows of a box, a score and a class; reading.columns gives their order") from None
        publisher = self.spec.decode if self.spec.decode in ("torchvision", "tensorflow") else family(model)
        # TensorFlow Lite's own NMS counts from the first real class.
        self.gives_ids = publisher == "torchvision" or any("detection_classes" in name for name in names)
        usual_form: OutputBoxes = "corners_yx" if publisher == "tensorflow" else "corners"
        centres = self.spec.decode == "rtdetr" or (len(boxes) >= 5 and (boxes[:, 2:] < boxes[:, :2]).mean() > 0.25)
        in_shares = publisher == "tensorflow" or self.spec.decode == "rtdetr"
        if parts["box"].any():
            in_shares = bool(abs(parts["box"]).max() <= LARGEST_SHARE)
        return Reading(
            form="rows",
            outputs=names,
            columns=columns,
            scores=stated.scores or "probabilities",
            boxes=stated.boxes or ("centres" if centres else usual_form),
            units=stated.units or ("shares" if in_shares else "pixels"),
        )

    def _parts(self, outputs: Outputs) -> dict[str, Array]:
        """The columns by what they hold. A count is an output of its own, and cuts off the rows that only pad."""
        arrays, columns, count = [outputs[name] for name in self._names], list(self._columns), None
        if "count" in columns:
            columns.remove("count")
            count = int(arrays.pop(next((at for at, x in enumerate(arrays) if x.size == 1), 0)).item())
        length = int(np.prod(max(arrays, key=lambda x: (x.size, x.ndim)).shape[:-1]))
        widths = [4 if column == "box" else 1 for column in columns]
        if not length:
            table = np.zeros((0, sum(widths) + self.extras))
        else:
            table = np.column_stack([x.reshape(length, -1) for x in arrays])[:count].astype(np.float64)
        if table.shape[1] != sum(widths) + self.extras:
            raise ValueError("the columns don't add up")
        return dict(zip([*columns, "extras"], np.split(table, np.cumsum(widths), axis=1), strict=True))

    def decode(self, outputs: Outputs) -> Boxes:
        parts = self._parts(outputs)
        scores = sigmoid(parts["score"]) if self.reading.scores == "logits" else parts["score"]
        # A quantizer that rounds the whole table to 8 bits blurs the class numbers too.
        classes = parts["class"].round().clip(0) if "class" in parts else np.zeros_like(scores)
        table = np.column_stack([self.corners(parts["box"]), scores, classes, parts["extras"]])
        return Boxes(best_first(table, MAX_DETECTIONS))

    def fault(self, outputs: Outputs) -> str | None:
        classes = self._parts(outputs).get("class", np.zeros(0))
        if not are_whole(classes):
            return (
                f"Classes should be whole numbers, and one is {classes[classes != classes.round()][0]:.3g}. "
                "Give the order with reading.outputs and reading.columns, or set reading.form=table."
            )
        return super().fault(outputs)

    def write(self, post: Post) -> bool:
        name, *others = self.reading.outputs
        if others or self.reading.columns != PLAIN or post.outputs[name].ndim != 3:
            return False
        rows = post.op("Reshape", name, [-1, 6 + self.extras])
        boxes, scores, classes = (post.columns(rows, *span) for span in ((0, 4), (4, 5), (5, 6)))
        extras = post.columns(rows, 6) if self.extras else None
        found = Found(self.write_corners(post, boxes), scores, classes, image_numbers(post, name), extras, self.extras)
        give_detections(post, found, self.size[1], suppress=False)
        return True


def layout(values: Outputs, extras: int = 0) -> tuple[tuple[str, ...], Columns] | None:
    """The outputs that hold finished rows, in the order of their columns, or None where no outputs can."""
    values = {name: x for name, x in values.items() if x.dtype.kind in "fiu"}
    values = {name: x for name, x in values.items() if not _UNFINISHED.search(name)} or values
    tables = [
        name
        for name, x in values.items()
        if x.dtype.kind == "f" and x.ndim > 1 and x.shape[-1] - extras in (4, 5, 6, 7) and set(x.shape[:-2]) <= {1}
    ]
    if not tables:
        return None
    first = max(tables, key=lambda name: (_role(name) == "box", values[name].ndim))
    table: Array = values[first].reshape(values[first].shape[-2:])
    if (width := table.shape[1] - extras) in ORDERS:
        return (first,), next((order for order in ORDERS[width] if _fits(order, table)), ORDERS[width][0])
    others = {name: x for name, x in values.items() if name != first}
    counts = [name for name, x in others.items() if x.size == 1 and (len(table) != 1 or _role(name) == "count")]
    lists = [name for name, x in others.items() if x.size == len(table) and name not in counts]
    if len(lists) > 6 - width or (width == 4 and not lists) or extras:
        return None
    # Unnamed, a list of whole numbers is the classes. TensorFlow Lite's NMS gives them between boxes and scores.
    if _has_float_count(values) and next(iter(values)) == first:
        lists.reverse()
    lists.sort(key=lambda name: (_role(name) == "class", _role(name) != "score", *_wholeness(others[name])))
    names, columns = (first, *lists), PLAIN if width + len(lists) == 6 else PLAIN[:2]
    return ((counts[0], *names), ("count", *columns)) if counts else (names, columns)


def are_finished(spec: Spec, model: ModelInfo, extras: int = 0) -> bool:
    """Whether the model gives finished rows, and not a table of candidates, which may have the same shape."""
    if spec.reading.form or spec.reading.columns:
        return spec.reading.form in (None, "rows")
    read = {name: x for name, x in model.values.items() if name in spec.reading.outputs} or model.values
    if not model.size or not (found := layout(read, extras)):
        return False
    names, columns = found
    table = max((model.values[name] for name in names), key=lambda x: (x.size, x.ndim))
    if len(names) > 1:  # a table of one class has its scores as a column, and not as a list
        return "class" in columns or any(model.values[name].ndim < table.ndim for name in names)
    if table.ndim == 3 and grids.per_cell(table, model.size):
        is_stated = model.properties.get("end2end") == "True"
        return not grids.is_transposed(table, model.size) and (is_stated or _is_ranked(table))
    if table.ndim != 3:  # among several maps, this is a raw head
        return table.ndim == 2 or len(read) == 1
    # Whatever a quantizer made of the class numbers, so few columns can't hold the scores of all classes.
    too_narrow = len(read) == 1 and (model.classes or 0) > table.shape[2] - extras - 4
    return "class" in columns and (too_narrow or _fits(columns, table[0]))


def family(model: ModelInfo) -> str | None:
    """The decoder for a model that shows beyond doubt that it gives finished rows."""
    if not (found := layout(model.values)) or "class" not in found[1]:
        return None
    names, table, ends_in_nms = found[0], model.values[found[0][0]], "NonMaxSuppression" in model.operators
    if len(names) == 1:
        if table.ndim == 3 and table.shape[2] == 6 and len(model.values) == 1 and _is_ranked(table):
            return "yolov8"
        return "rows" if ends_in_nms and _fits(found[1], table.reshape(-1, table.shape[-1])) else None
    arrays = [model.values[name] for name in names]
    unnamed = len(model.values) == 3 and arrays[-1].dtype == np.int64 and not any(map(_role, names))
    # Only torchvision gives its lists no batch axis. Its outputs have numbers for names, unless the user named them.
    if [x.ndim for x in arrays] == [2, 1, 1] and (set(names) == {"boxes", "labels", "scores"} or unnamed):
        return "torchvision"
    if _has_float_count(model.values) or re.search("detection_boxes|TFLite_Detection", " ".join(names)):
        return "tensorflow"
    return "rows" if ends_in_nms or all(map(_role, names)) else None


def _role(name: str) -> str | None:
    return next((role for role, pattern in _NAMES.items() if re.search(pattern, name, re.IGNORECASE)), None)


def _wholeness(values: Array) -> tuple[bool, bool]:
    return values.dtype.kind != "f", are_whole(values)


def _has_float_count(values: Outputs) -> bool:
    """Only TensorFlow counts its detections in a float."""
    return len(values) > 3 and any(x.size == 1 and x.dtype.kind == "f" and are_whole(x) for x in values.values())


def _fits(order: Columns, table: Array) -> bool:
    """Whether the classes are whole and the scores at most 1. Rows that only pad may hold -1."""
    starts = np.cumsum([0, *(4 if column == "box" else 1 for column in order)])
    column = {role: table[:, start] for role, start in zip(order, starts, strict=False)}
    return are_whole(column["class"]) and bool(within_unit(abs(column["score"])))


def _is_ranked(table: Array) -> bool:
    """As YOLOv10 and YOLO26 give them: a fixed number of corners, scores in falling order, and classes."""
    rows = table[0]
    if len(rows) < 10 or rows.shape[1] < 6 or not _fits(PLAIN, rows) or (np.diff(rows[:, 4]) > 0).any():
        return False
    return are_corners(rows[rows[:, 4] > 0]) or not rows.any()
