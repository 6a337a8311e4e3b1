"""A class for each pixel, from logits, one probability or a map of class numbers, scored by mean IoU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets import masks
from octavo.datasets.dataset import Record
from octavo.datasets.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.tasks.base import (
    Array,
    Clues,
    Outputs,
    Tally,
    Task,
    anywhere,
    class_name,
    random_signs,
    shapes,
    sigmoid,
    within_unit,
)
from octavo.tasks.boxes import are_whole
from octavo.tasks.closeness import MATCHES, MOST_CLASSES
from octavo.tasks.drawing import Canvas, class_colour
from octavo.tasks.metric import Limit, Metric
from octavo.tasks.prediction import Prediction, Region
from octavo.tasks.statistics import GROUPS, UNKNOWN, Estimate, PooledShare, Statistic, jackknife

# A map of nothing but background already scores one class of all.

if TYPE_CHECKING:
    from octavo.graph.ending import Ending


MIOU = Metric("miou", "mIoU", floor=lambda classes: min(50.0, max(5.0, 150 / (classes or 30))))
AGREEMENT_MIOU = Metric(
    "agreement_miou",
    "agreement (mIoU)",
    limit=Limit("min_miou", 80.0, "mIoU against the float model's maps is {}"),
    tolerance=95,
)

VOC = "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person"
VOC += " pottedplant sheep sofa train tvmonitor"
PICTURE_CHANNELS = (1, 3, 4)  # an output with these may be an image, a depth map or a matte as well
UPSAMPLING = {"Resize", "Upsample", "ConvTranspose", "DepthToSpace"}
FEWEST_PIXELS = 1e-4  # against the reference, a class counts where it has this share of the pixels, and not for a speck


@dataclass(frozen=True)
class ClassMap:
    """`numbers` cover an input of `size`, height first. `classes` is how many the model knows, if it tells."""

    numbers: Array
    classes: int | None
    size: tuple[int, int]

    def in_image(self, framing: Framing, shape: tuple[int, ...]) -> Array:
        """The class at each pixel of a picture of that `shape` which spans the image, or -1 outside a crop."""
        indices = []
        for axis, other in ((0, 1), (1, 0)):  # a framing has x first
            places = (np.arange(shape[axis]) + 0.5) * framing.size[other] / shape[axis]
            shares = (places * framing.scale[other] + framing.offset[other]) / self.size[axis]
            indices.append(np.floor(shares * self.numbers.shape[axis]).clip(-1, self.numbers.shape[axis]).astype(int))
        return np.asarray(np.pad(self.numbers, (0, 1), constant_values=-1)[np.ix_(*indices)])


@dataclass(frozen=True)
class MeanIou(Statistic):
    """`shared` and `joint` count the pixels of each class's intersection and union, for each group of images."""

    shared: Array
    joint: Array

    @cached_property
    def value(self) -> float:
        return float(self.weighted(np.ones((1, len(self.joint)), np.float32))[0])

    def estimate(self) -> Estimate:
        return jackknife(self.value, self.weighted, len(self.joint), flattered=True) if self.joint.any() else UNKNOWN

    def drop_to(self, other: Self) -> Estimate:
        drop = self.value - other.value
        return jackknife(drop, lambda rows: self.weighted(rows) - other.weighted(rows), len(self.joint))

    def weighted(self, weights: Array) -> Array:
        """The metric for each row of `weights`, which says how many times each group counts."""
        shared, joint = weights @ self.shared, weights @ self.joint
        return np.asarray(100 * (shared / np.maximum(joint, 1)).sum(axis=1) / np.maximum((joint > 0).sum(axis=1), 1))


class _Counts:
    """For each group of images and each class: the pixels that are right, that were expected, and that were found."""

    def __init__(self) -> None:
        self.images, self._sums = 0, np.zeros((GROUPS, 3, 0))

    def add(self, found: Array, expected: Array) -> None:
        counted = (found >= 0) & (expected >= 0)
        found, expected = found[counted], expected[counted]
        classes = max(self._sums.shape[2], found.max(initial=0) + 1, expected.max(initial=0) + 1)
        self._sums = np.pad(self._sums, ((0, 0), (0, 0), (0, classes - self._sums.shape[2])))
        parts = (found[found == expected], expected, found)
        self._sums[self.images % GROUPS] += [np.bincount(part, minlength=classes) for part in parts]
        self.images += 1

    def mean_iou(self, least_share: float = 0) -> MeanIou:
        """Over the classes that have more than that share of the expected pixels."""
        right, expected, found = self._sums[: self.images].swapaxes(0, 1)
        present = expected.sum(axis=0) > least_share * expected.sum()
        return MeanIou(right * present, (expected + found - right) * present)

    def share_right(self) -> PooledShare:
        return PooledShare(*self._sums[: self.images, :2].sum(axis=2).T)


class Overlaps(Tally[ClassMap]):
    def __init__(self) -> None:
        self._labelled, self._compared = _Counts(), _Counts()

    def against_label(self, answer: ClassMap, sample: Sample) -> None:
        assert sample.mask
        truth = masks.read(sample.mask, answer.classes)
        self._labelled.add(answer.in_image(sample.image_framing, truth.shape), truth)

    def against_reference(self, answer: ClassMap, reference: ClassMap) -> float:
        found = answer.in_image(Framing(answer.size[::-1], (1, 1), (0, 0)), reference.numbers.shape)
        self._compared.add(found, reference.numbers)
        return float((found != reference.numbers).mean())

    def statistics(self) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {MIOU.name: self._labelled.mean_iou()} if self._labelled.images else {}
        if self._compared.images:
            statistics[AGREEMENT_MIOU.name] = self._compared.mean_iou(FEWEST_PIXELS)
            statistics[MATCHES.name] = self._compared.share_right()
        return statistics

    def per_class(self) -> dict[int, float]:
        scores = self._labelled.mean_iou()
        shared, joint = scores.shared.sum(axis=0), scores.joint.sum(axis=0)
        return {label: float(100 * shared[label] / joint[label]) for label in np.flatnonzero(joint).tolist()}


class Semantic(Task[ClassMap]):
    with_labels = (MIOU,)
    against_float = (AGREEMENT_MIOU,)
    reported = (MATCHES,)
    substitutes = {MIOU.name: AGREEMENT_MIOU.name}
    needs_image = True
    labels_are_classes = False  # a mask holds the model's own numbers
    transparent_operators = ("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Transpose")
    columns = ("prediction", "index", "share")

    @classmethod
    def recognises(cls, clues: Clues) -> bool:
        """One map of the input's size that the network scaled up again, and that can't be a picture."""
        maps = [_channels_first(x, clues.size) for x in clues.values.values()] if clues.size else []
        if not maps or maps[0] is None or any(x is None or x.shape != maps[0].shape for x in maps):
            return False
        if len(maps[0]) == clues.classes and len(maps[0]) > 1:
            return True
        if maps[0].shape[1:] != clues.size:
            return False
        if "ArgMax" in clues.operators:
            return len(maps[0]) == 1 and are_whole(maps[0]) and len(np.unique(maps[0])) <= 4 * MOST_CLASSES
        return len(maps[0]) not in PICTURE_CHANNELS and not UPSAMPLING.isdisjoint(clues.operators)

    @classmethod
    def doubt(cls, clues: Clues) -> str | None:
        output = next(iter(clues.values.values()), None)
        planes = _channels_first(output, clues.size) if output is not None and clues.size else None
        if planes is None or planes.shape[1:] != clues.size or len(planes) > 1 or not within_unit(planes):
            return None
        return "It gives a number from 0 to 1 for each pixel. If that is a class's probability, add -S task=semantic."

    def decode(self, outputs: Outputs) -> ClassMap:
        arrays = [np.asarray(self.call_own(outputs))[None]] if self.own else list(outputs.values())
        planes = next((found for x in arrays if (found := _channels_first(x, self.size)) is not None), None)
        if planes is None:
            raise OctavoError(
                f"task: semantic reads a map of logits, of one probability or of class numbers, but this model gives "
                f'{shapes(arrays)}. Set "task: generic", or "decode: module:function".'
            )
        if len(planes) > 1:
            return ClassMap(_winners(planes, self.size), len(planes), self.size)
        if are_whole(planes):
            return ClassMap(planes[0].astype(np.int32), len(self.spec.classes or ()) or None, self.size)
        threshold = 0.5 if within_unit(planes) else 0
        return ClassMap((_at_size(planes[0], self.size) > threshold).astype(np.int32), 2, self.size)

    def tally(self) -> Overlaps:
        return Overlaps()

    @classmethod
    def own_labels(cls, record: Record) -> Record:
        return replace(record, label=None, boxes=None, outlines=None, keypoints=None)

    def has_label(self, record: Record) -> bool:
        return record.mask is not None

    def class_count(self, answer: ClassMap) -> int | None:
        return answer.classes

    def customary_classes(self, count: int) -> tuple[str, ...]:
        return tuple(VOC.split()) if count == len(VOC.split()) else ()

    @classmethod
    def scored_outputs(cls, spec: Spec, outputs: Outputs) -> list[str]:
        return [name for name, values in outputs.items() if values.ndim in (3, 4)][:1]

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        return [_between_rivals(x, random) if x.ndim == 4 else anywhere(x, random) for x in tensors]

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        return [self._class_numbers]

    def _class_numbers(self, ending: "Ending") -> bool:
        for name, output in ending.outputs.items():
            if (planes := _channels_first(output, self.size)) is None:
                continue
            op, last = ending.op, output.ndim == 4 and output.shape[1:] != planes.shape
            found = op("Transpose", name, perm=[0, 3, 1, 2]) if last else op("Reshape", name, [-1, *planes.shape])
            if len(planes) == 1 and are_whole(planes):
                return False
            if planes.shape[1] < self.size[0]:
                zoom = np.array([1, 1, *np.divide(self.size, planes.shape[1:]) + 1e-6], np.float32)
                found = op("Resize", ending.as_float(found), np.zeros(0, np.float32), zoom, mode="linear")
            if len(planes) == 1:  # the class wins where it passes this, which stands for the background
                found = op("Pad", found, [0, 1, 0, 0, 0, 0, 0, 0], 0.5 if within_unit(planes) else 0.0)
            ending.give("classes", op("ArgMax", found, axis=1, keepdims=0), np.int64, [None, None])
            return True
        return False

    def same_answer(self, found: ClassMap, expected: ClassMap) -> bool:
        return found.numbers.shape == expected.numbers.shape and (found.numbers == expected.numbers).mean() > 0.99

    def explain(self, answer: ClassMap, sample: Sample, classes: Sequence[str]) -> Prediction:
        numbers = _as_shown(answer, sample.image_framing)
        counts = np.bincount(numbers[numbers >= 0])
        found = [index for index in np.argsort(-counts, kind="stable").tolist() if counts[index]]
        regions = (Region(label=class_name(classes, at), index=at, share=counts[at] / counts.sum()) for at in found)
        return Prediction(image=sample.name, regions=tuple(regions))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[region.label, region.index, round(region.share, 6)] for region in prediction.regions or ()]

    def draw(self, canvas: Canvas, answer: ClassMap, prediction: Prediction, framing: Framing) -> None:
        numbers = _as_shown(answer, framing)
        shown = [
            region for region in prediction.regions or () if region.index or region.label not in ("0", "background")
        ]
        for region in shown:
            canvas.tint(numbers == region.index, class_colour(region.index))
        for region in (region for region in shown if region.share > 0.01):
            y, x = np.median(np.nonzero(numbers == region.index), axis=1) * framing.size[0] / numbers.shape[1]
            canvas.caption(region.label, x, y, class_colour(region.index))


def _channels_first(output: Array, size: tuple[int, int]) -> Array | None:
    """The first image's planes, by which two axes have the input's proportions."""

    def spans_input(height: int, width: int) -> bool:
        return min(height, width) > 1 and abs(height * size[1] - width * size[0]) <= max(size)

    if output.dtype.kind not in "fiub" or output.ndim not in (3, 4):
        return None
    if spans_input(*output.shape[-2:]):
        return output[0] if output.ndim == 4 else output[:1]
    return output[0].transpose(2, 0, 1) if output.ndim == 4 and spans_input(*output.shape[1:3]) else None


def _winners(logits: Array, size: tuple[int, int]) -> Array:
    """Coarse logits are scaled up first, as their makers score them. Only classes that win somewhere need to be."""
    best = logits.argmax(axis=0)
    if logits.shape[1] >= size[0]:
        return np.asarray(best, np.int32)
    winners = np.unique(best)
    return np.asarray(winners[np.argmax([_at_size(logits[index], size) for index in winners], axis=0)], np.int32)


def _at_size(plane: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size[::-1], Image.Resampling.BILINEAR))


def _as_shown(answer: ClassMap, framing: Framing) -> Array:
    zoom = min(max(answer.size) / max(framing.size), 1)
    return answer.in_image(framing, tuple(max(round(side * zoom), 1) for side in framing.size[::-1]))


def _between_rivals(logits: Array, random: np.random.Generator) -> Array:
    """The gap between each pixel's two leading classes, weighed by how near it is to changing sides."""
    axis = 1 if logits.shape[1] <= logits.shape[3] else 3
    direction, finite = np.zeros_like(logits), np.nan_to_num(logits, posinf=0)
    first = finite.argmax(axis, keepdims=True)
    gaps = np.take_along_axis(finite, first, axis)
    if logits.shape[axis] > 1:
        np.put_along_axis(finite, first, -np.inf, axis)
        second = finite.argmax(axis, keepdims=True)
        gaps = gaps - np.take_along_axis(finite, second, axis)
    doubt = sigmoid(gaps) * sigmoid(-gaps)
    weights = random_signs(gaps.shape, random) * np.sqrt(doubt / gaps.size)
    np.put_along_axis(direction, first, weights, axis)
    if logits.shape[axis] > 1:
        np.put_along_axis(direction, second, -weights, axis)
    return direction
