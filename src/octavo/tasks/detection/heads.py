"""A YOLO's raw heads: the maps of its last convolutions, one or a few for each stride."""

from abc import abstractmethod

import numpy as np

from octavo.config.spec import Reading, ScoreKind
from octavo.core.arrays import Array, Outputs, sigmoid, softmax, within_unit
from octavo.core.errors import OctavoError
from octavo.metrics.precision import MIN_SCORE
from octavo.tasks.detection import grids
from octavo.tasks.detection.box_decoder import BoxDecoder
from octavo.tasks.detection.boxes import Boxes, as_corners, from_scores
from octavo.tasks.detection.grids import BINS, Level
from octavo.tasks.detection.tables import from_cells
from octavo.tasks.recogniser import ModelInfo


class Heads(BoxDecoder):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or tuple(name for name, x in model.values.items() if grids.levels([x], self.size))
        levels = grids.levels([model.values[name] for name in names], self.size)
        parts = [self.parts(level) for level in levels]
        if not parts or len({scores.shape[1] for _, scores in parts}) > 1 or not parts[0][1].size:
            raise self.misfit(model, "a table with a row for each candidate, or raw heads for each stride")
        self.check_levels(levels)
        # A graph may be cut after its own sigmoid. Logits never all lie from 0 to 1.
        kind: ScoreKind = "probabilities" if all(within_unit(scores) for _, scores in parts) else "logits"
        return Reading(form="heads", outputs=names, scores=stated.scores or kind)

    def check_levels(self, levels: list[Level]) -> None:
        """Raises where the spec doesn't fit them."""

    @abstractmethod
    def parts(self, level: Level) -> tuple[Array, Array]:
        """The channels of the boxes, and those that go through a sigmoid. The second is empty if it finds none."""

    @abstractmethod
    def candidates(self, level: Level, number: int) -> tuple[Array, Array]:
        """Corners and each class's score. `number` counts the levels from the finest."""

    def activate(self, scores: Array) -> Array:
        return sigmoid(scores) if self.reading.scores == "logits" else scores

    def decode(self, outputs: Outputs) -> Boxes:
        maps = [outputs[name].astype(np.float32, copy=False) for name in self.reading.outputs]
        levels = grids.levels(maps, self.size)
        corners, scores = zip(*(self.candidates(level, number) for number, level in enumerate(levels)), strict=True)
        return from_scores(np.concatenate(corners), np.concatenate(scores))


class AnchorHeads(Heads):
    """YOLOv5's and YOLOv7's: for each anchor a shift, a size, an objectness and the classes, all under a sigmoid."""

    def check_levels(self, levels: list[Level]) -> None:
        anchors = self.spec.anchors or ()
        if len(anchors) != len(levels):
            raise OctavoError(
                f"anchors: expected a row of widths and heights for each of the {len(levels)} raw heads, received "
                f'{len(anchors)}. Give the model\'s own, as in -S "anchors=[[10,13,16,30,33,23], ...]".'
            )
        # The smallest anchors belong to the finest head, in whatever order either was listed.
        self._sides = [np.reshape(row, (-1, 2)) for row in sorted(anchors, key=lambda row: float(np.mean(row)))]
        for level, sides in zip(levels, self._sides, strict=True):
            if (width := level.heads[0].shape[1]) % len(sides) or width < 6 * len(sides):
                raise OctavoError(f"anchors: {len(sides)} anchors don't fit a head of {width} channels.")

    def parts(self, level: Level) -> tuple[Array, Array]:
        return level.heads[0], level.heads[0]

    def candidates(self, level: Level, number: int) -> tuple[Array, Array]:
        sides = self._sides[number]
        head = level.heads[0].reshape(len(level.cells), len(sides), -1)
        cell, anchor = np.nonzero(self.activate(head[..., 4]) > MIN_SCORE)
        rows = self.activate(head[cell, anchor])
        centres = (rows[:, :2] * 2 - 0.5 + level.cells[cell]) * level.stride
        corners = as_corners(np.column_stack([centres, (rows[:, 2:4] * 2) ** 2 * sides[anchor]]))
        return corners, rows[:, 4:5] * rows[:, 5:]


class CellHeads(Heads):
    """YOLOX's: an offset in the cell, a log size, an objectness and the classes, together or as three heads."""

    def parts(self, level: Level) -> tuple[Array, Array]:
        rows = np.column_stack(sorted(level.heads, key=lambda head: {4: 0, 1: 1}.get(head.shape[1], 2)))
        return rows[:, :4], rows[:, 4:] if rows.shape[1] > 5 else rows[:, :0]

    def candidates(self, level: Level, number: int) -> tuple[Array, Array]:
        boxes, scores = self.parts(level)
        scores = self.activate(scores)
        return from_cells(boxes, level.cells, level.stride), scores[:, :1] * scores[:, 1:]


class DistanceHeads(Heads):
    """YOLOv8's and YOLOv6's: the distances from a cell's centre to the box's four sides, and the classes."""

    def parts(self, level: Level) -> tuple[Array, Array]:
        """Where one head holds both, the number of classes says where they part, and otherwise the usual widths do."""
        heads, classes = level.heads, len(self.spec.classes or ())
        if len(heads) > 1:
            boxes = [head for head in heads[:2] if head.shape[1] / 4 in BINS]
            boxes.sort(key=lambda head: (head.shape[1] == classes, BINS.index(head.shape[1] // 4)))
            return (boxes[0], heads[1] if boxes[0] is heads[0] else heads[0]) if boxes else (heads[0], heads[0][:, :0])
        width = heads[0].shape[1]
        usual = 4 * 17 if width == 4 * 17 + 80 else 4 * 16 if width > 4 * 16 else 4
        first = width - classes if classes and (width - classes) / 4 in BINS else usual
        return heads[0][:, :first], heads[0][:, first:]

    def candidates(self, level: Level, number: int) -> tuple[Array, Array]:
        boxes, scores = self.parts(level)
        sides = boxes.reshape(len(level.cells), 4, -1)
        distances = softmax(sides) @ np.arange(sides.shape[2]) if sides.shape[2] > 1 else sides[..., 0]
        return (np.tile(level.cells + 0.5, 2) + distances * (-1, -1, 1, 1)) * level.stride, self.activate(scores)


FAMILIES: dict[str | None, type[Heads]] = {
    "yolov5": AnchorHeads,
    "yolov6": DistanceHeads,
    "yolov7": AnchorHeads,
    "yolov8": DistanceHeads,
    "yolox": CellHeads,
}
