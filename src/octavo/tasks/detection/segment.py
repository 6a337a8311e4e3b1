"""Boxes with masks, as Ultralytics' -seg models and YOLACT give them: each mask is a mix of a few prototypes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, are_whole, sigmoid
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Outline
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.metric import Limit
from octavo.tasks.base import Task
from octavo.tasks.decoder import OwnDecoder, Post, Postprocessor
from octavo.tasks.detection import grids
from octavo.tasks.detection.box_answers import IN_GRAPH
from octavo.tasks.detection.box_decoder import ShapeDecoder
from octavo.tasks.detection.box_errors import Candidates
from octavo.tasks.detection.boxes import Boxes, as_centres, as_corners
from octavo.tasks.detection.detect import ObjectDisplay, ObjectObjective, ObjectRecogniser
from octavo.tasks.detection.families import box_decoder
from octavo.tasks.detection.matches import ShapeMatches, ShapeScoring, metrics_of_shape
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.objective import anywhere, random_signs
from octavo.tasks.prediction import Detection, Prediction
from octavo.tasks.recogniser import ModelInfo

LIMIT = Limit("min_mask_agreement", 80.0, "mAP50 against the float model's masks is {}")

LONGEST = 1024  # masks are compared and drawn at the image's own size, up to this many pixels a side
PROTOTYPE_STRIDE = 4  # in the input's pixels, as in all these models
ROWS_WEIGHED = 16  # while quantizing, the masks of so many rows stand for all


@dataclass(frozen=True, kw_only=True)
class Masks(Boxes):
    """The boxes' `extras` weigh the `prototypes`, which cover an input of `size`, height first."""

    prototypes: Array
    size: tuple[int, int]

    def painted(self, index: int, frame: Framing) -> Array:
        """One detection's pixels in the frame: where its logits are positive, within its box."""
        area = np.zeros(frame.size[::-1], bool)
        corners = frame.undo(self.rows[index, :4].reshape(2, 2)).round().clip(0, frame.size).astype(int)
        (left, top), (right, bottom) = corners.tolist()
        if right > left and bottom > top:
            logits = np.tensordot(self.extras[index].astype(np.float32), self.prototypes, 1)
            extent = frame.apply(corners) * logits.shape[::-1] / self.size[::-1]
            inside = Image.fromarray(logits).transform(
                (right - left, bottom - top), Image.Transform.EXTENT, extent.ravel().tolist(), Image.Resampling.BILINEAR
            )
            area[top:bottom, left:right] = np.asarray(inside) > 0
        return area


class MaskMatches(ShapeMatches[Masks]):
    shape_metrics = metrics_of_shape("mask", "mask", LIMIT)

    def label_overlaps(self, answer: Masks, sample: Sample, objects: Array) -> Array | None:
        if (outlines := sample.record.outlines) is None:
            return None
        frame = _at_most_longest(sample.image_framing)
        corners = objects[:, :4] / (sample.image_framing.size * 2)
        areas = (_painted(outline or _as_outline(*box), frame) for outline, box in zip(outlines, corners, strict=True))
        return _overlaps(answer, frame, objects, areas)

    def reference_overlaps(self, answer: Masks, reference: Masks, objects: Array) -> Array:
        frame = Framing((answer.size[1] // 2, answer.size[0] // 2), (2, 2), (0, 0))
        return _overlaps(answer, frame, objects, (reference.painted(index, frame) for index in range(len(objects))))


class MaskRecogniser(ObjectRecogniser):
    def recognises(self, model: ModelInfo) -> bool:
        arrays = sorted(model.values.values(), key=np.ndim)
        if model.size is None or [x.ndim for x in arrays] != [3, 4]:
            return False
        table, count = arrays[0], len(_prototypes(arrays[1]))
        if grids.per_cell(table, model.size):
            return bool(grids.as_rows(table, model.size).shape[1] > 4 + count)
        return table.shape[2] == 6 + count and are_whole(table[..., 5])

    def default_decoder(self, model: ModelInfo) -> str:
        tables = [x for x in model.values.values() if x.ndim == 3]
        has_anchors = model.size and any(grids.per_cell(table, model.size) > 1 for table in tables)
        return "yolov5" if has_anchors else "yolov8"


class MaskDecoder(ShapeDecoder[Masks]):
    """Each row of a table ends in its mask's coefficients, and a second output holds the prototypes."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = [*stated.outputs, *model.values]
        table, maps = (next((name for name in names if model.values[name].ndim == rank), None) for rank in (3, 4))
        if table is None or maps is None:
            raise self.misfit(model, "a table with the coefficients of masks, and their prototypes")
        spec = self.spec.model_copy(update={"reading": stated.model_copy(update={"outputs": (table,)})})
        self._boxes = box_decoder(spec, model, len(_prototypes(model.values[maps])))
        return self._boxes.reading.model_copy(update={"outputs": (table, maps)})

    def decode(self, outputs: Outputs) -> Masks:
        boxes, prototypes = self._boxes.decode(outputs), _prototypes(outputs[self.reading.outputs[1]])
        return Masks(boxes.table, boxes.classes, prototypes=prototypes.astype(np.float32), size=self.size)

    def postprocessors(self) -> Sequence[Postprocessor]:
        def write(post: Post) -> bool:
            if written := self._boxes.write(post):
                post.keep(self.reading.outputs[1])
            return written

        return [write]


class OwnMasks(OwnDecoder[Masks]):
    def decode(self, outputs: Outputs) -> Masks:
        """Each of the user's masks is a prototype, which only its own box takes."""
        try:
            rows, logits = (np.asarray(part, np.float32) for part in self.call(outputs))
            table = np.column_stack([rows.reshape(-1, 6), np.eye(len(logits))])
            prototypes = logits.reshape(len(table), *logits.shape[-2:]) if len(table) else np.zeros((0, 1, 1), "f4")
        except (TypeError, ValueError):
            raise OctavoError(
                f"decode: expected {self.spec.decode} to return two arrays: rows of left, top, right, bottom, score "
                "and class, and for each row a map of the whole input that is positive on the object."
            ) from None
        return Masks(table[np.argsort(-table[:, 4], kind="stable")], prototypes=prototypes, size=self.size)


class MaskObjective(ObjectObjective):
    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Weighs the boxes, and the pixels near each mask's edge, which are those that can change sides."""
        candidates, at = Candidates.of(tensors), next((i for i, x in enumerate(tensors) if x.ndim == 4), None)
        if candidates is None or at is None or candidates.rows.shape[2] <= 4 + tensors[at].shape[1]:
            return [anywhere(tensor, random) for tensor in tensors]
        prototypes, count = tensors[at][0], tensors[at].shape[1]
        direction, on_prototypes = candidates.direction(random), np.zeros_like(tensors[at])
        shares, corners = candidates.shares()[0, :, 0], as_corners(as_centres(candidates.rows[0, :, :4]))
        for row in random.choice(len(shares), ROWS_WEIGHED, p=shares.astype(float) / shares.sum(dtype=float)):
            left, top, right, bottom = (corners[row] / PROTOTYPE_STRIDE).clip(0).astype(int)
            window, mix = (..., slice(top, bottom + 1), slice(left, right + 1)), candidates.rows[0, row, -count:]
            inside = sigmoid(np.tensordot(mix, prototypes[window], 1))
            doubt = inside * (1 - inside) / (inside.sum() + 1)
            edge = random_signs(inside.shape, random) * np.sqrt(doubt / ROWS_WEIGHED)
            direction[0, row, -count:] += np.tensordot(prototypes[window], edge)
            on_prototypes[0][window] += mix[:, None, None] * edge
        directions = candidates.apart(direction, tensors)
        directions[at] = on_prototypes
        return directions


class MaskDisplay(ObjectDisplay[Masks]):
    printing = 'for found in answer["boxes"]:\n    print(found["label"], found["score"], found["outline"])'
    columns = (*ObjectDisplay.columns, "area")

    def explain(self, answer: Masks, sample: Sample, classes: Sequence[str]) -> Prediction:
        prediction, frame = super().explain(answer, sample, classes), _at_most_longest(sample.image_framing)
        zoom = sample.image_framing.size[0] / frame.size[0]
        boxes = (_with_mask(box, answer.painted(i, frame), zoom) for i, box in enumerate(prediction.boxes or ()))
        return prediction.model_copy(update={"boxes": tuple(boxes)})

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        pairs = zip(super().rows(prediction, label), prediction.boxes or (), strict=True)
        return [[*row, box.area] for row, box in pairs]

    def draw(self, canvas: Canvas, answer: Masks, prediction: Prediction, framing: Framing) -> None:
        for index, detection in enumerate(prediction.boxes or ()):
            canvas.tint(answer.painted(index, _at_most_longest(framing)), class_colour(detection.index))
        super().draw(canvas, answer, prediction, framing)


SEGMENT = Task(
    recogniser=MaskRecogniser(),
    decoders=dict.fromkeys(["yolov8", "yolov5"], MaskDecoder),
    own_decoder=OwnMasks,
    in_graph=IN_GRAPH,
    scoring=ShapeScoring(MaskMatches, "outlines"),
    display=MaskDisplay(),
    objective=MaskObjective(),
    needs_image=True,
)


def _prototypes(maps: Array) -> Array:
    """The first image's, with their channels first. There are 32 in all these models."""
    return np.asarray(maps[0].transpose(2, 0, 1) if maps.shape[3] == 32 and maps.shape[1] != 32 else maps[0])


def _at_most_longest(framing: Framing) -> Framing:
    size = np.maximum(np.round(np.array(framing.size) / max(max(framing.size) / LONGEST, 1)), 1)
    return Framing(tuple(size.astype(int).tolist()), tuple(framing.scale * (framing.size / size)), framing.offset)


def _as_outline(left: float, top: float, right: float, bottom: float) -> Outline:
    return Outline((1, 1), [[left, top, right, top, right, bottom, left, bottom]])


def _painted(outline: Outline, frame: Framing) -> Array:
    """The pixels inside an outline, by COCO's own rules."""
    from faster_coco_eval import mask

    width, height = frame.size
    if outline.runs is None:
        scale = np.divide(frame.size, outline.size)
        polygons = [(np.reshape(p, (-1, 2)) * scale).ravel().tolist() for p in outline.polygons if len(p) >= 6]
        runs = mask.merge(mask.frPyObjects(polygons, height, width)) if polygons else None
        return np.asarray(mask.decode(runs) if runs else np.zeros((height, width)), bool)
    runs = {"size": list(outline.size[::-1]), "counts": outline.runs}
    area = mask.decode(runs if isinstance(outline.runs, str) else mask.frPyObjects(runs, *outline.size[::-1]))
    return np.asarray(Image.fromarray(area).resize(frame.size, Image.Resampling.NEAREST), bool)


def _overlaps(answer: Masks, frame: Framing, objects: Array, areas: Iterator[Array]) -> Array:
    """Intersection over union, or for a crowd the share of the detection inside it. The pixels are packed as bits."""
    overlaps = np.zeros((len(answer.rows), len(objects)))
    theirs = np.array([np.packbits(area) for area in areas])
    for index in np.flatnonzero(np.isin(answer.rows[:, 5], objects[:, 5])).tolist():
        ours, rivals = np.packbits(answer.painted(index, frame)), objects[:, 5] == answer.rows[index, 5]
        shared, joint = (np.bitwise_count(bits).sum(axis=1) for bits in (ours & theirs[rivals], ours | theirs[rivals]))
        union = np.where(objects[rivals, 4] > 0, np.bitwise_count(ours).sum(), joint)
        overlaps[index, rivals] = np.where(joint > 0, shared / np.maximum(union, 1), 1)  # two empty masks agree
    return overlaps


def _with_mask(detection: Detection, area: Array, zoom: float) -> Detection:
    from skimage.measure import approximate_polygon, find_contours

    longest = max(find_contours(np.pad(area, 1), 0.5), key=len, default=np.zeros((0, 2)))
    points = (approximate_polygon(longest, 0.75)[:-1, ::-1] - 0.5) * zoom if len(longest) else longest
    outline = tuple(map(tuple, points.round(1).tolist()))
    return detection.model_copy(update={"area": round(int(area.sum()) * zoom**2), "outline": outline})
