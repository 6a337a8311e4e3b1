"""A class for each pixel, and its scores: against labelled masks, or against the reference's map."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from octavo.core.arrays import Array, softmax
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.labels import masks
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.closeness import MATCHES
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import (
    GROUPS,
    TEMPERATURES,
    Estimate,
    MeanOverClasses,
    PooledShare,
    Statistic,
)

# A map of nothing but background already scores one class of all.
MIOU = Metric("miou", "mIoU", floor=lambda classes: min(50.0, max(5.0, 150 / (classes or 30))))
AGREEMENT_MIOU = Metric(
    "agreement_miou",
    "agreement (mIoU)",
    limit=Limit("min_miou", 80.0, "mIoU against the float model's maps is {}"),
    tolerance=95,
)

FEWEST_PIXELS = 1e-4  # against the reference, a class counts where it has this share of the pixels, and not for a speck
SAMPLED_SIDE = 48  # the expected drop looks at about this many pixels down and across
TRIED = TEMPERATURES[4::2]


@dataclass(frozen=True)
class ClassMap:
    """`numbers` cover an input of `size`, height first. `classes` is how many the model knows, if it tells."""

    numbers: Array
    classes: int | None
    size: tuple[int, int]
    logits: Array | None = None  # a plane for each class, perhaps coarser than `numbers`
    activated: bool = False  # whether `logits` holds probabilities instead

    def sampled(self) -> tuple[Array, tuple[Array, ...]] | None:
        """At a grid of pixels: the probabilities as (temperatures, classes, pixels), and the rows and columns."""
        if self.logits is None:
            return None
        sides = self.logits.shape[1:]
        steps = [max(side // SAMPLED_SIDE, 1) for side in sides]
        logits = self.logits[:, :: steps[0], :: steps[1]].reshape(len(self.logits), -1).astype(np.float32)
        logits = np.log(logits.clip(1e-30)) if self.activated else logits
        places = tuple((np.arange(0, side, step) + 0.5) / side for side, step in zip(sides, steps, strict=True))
        return softmax(logits / TRIED[:, None, None].astype(np.float32), axis=1), places

    def at(self, places: tuple[Array, ...]) -> Array:
        """The classes on a grid, whose rows and columns are given as shares of the input."""
        indices = ((shares * side).astype(int) for shares, side in zip(places, self.numbers.shape, strict=True))
        return np.asarray(self.numbers[np.ix_(*indices)].ravel())

    def in_image(self, framing: Framing, shape: tuple[int, ...]) -> Array:
        """The class at each pixel of a picture of that `shape` which spans the image, or -1 outside a crop."""
        indices = []
        for axis, other in ((0, 1), (1, 0)):  # a framing has x first
            places = (np.arange(shape[axis]) + 0.5) * framing.size[other] / shape[axis]
            shares = (places * framing.scale[other] + framing.offset[other]) / self.size[axis]
            indices.append(np.floor(shares * self.numbers.shape[axis]).clip(-1, self.numbers.shape[axis]).astype(int))
        return np.asarray(np.pad(self.numbers, (0, 1), constant_values=-1)[np.ix_(*indices)])


@dataclass(frozen=True)
class MeanIou(MeanOverClasses):
    """`shared` and `joint` count the pixels of each class's intersection and union, for each group of images."""

    shared: Array
    joint: Array
    samples: int

    def by_class(self, weights: Array) -> dict[int, Array]:
        shared, joint = weights @ self.shared, weights @ self.joint
        scores = 100 * shared / np.where(joint > 0, np.maximum(joint, 1), np.nan)
        return {label: scores[:, label] for label in np.flatnonzero(self.joint.any(axis=0)).tolist()}


class _Counts:
    """For each group of images and each class: the pixels that are right, that were expected, and that were found."""

    def __init__(self) -> None:
        self.images, self._sums = 0, np.zeros((GROUPS, 3, 0))
        self.images_with = Counter[int]()  # for each class, the images in which it was expected

    def add(self, found: Array, expected: Array) -> None:
        counted = (found >= 0) & (expected >= 0)
        found, expected = found[counted], expected[counted]
        classes = max(self._sums.shape[2], found.max(initial=0) + 1, expected.max(initial=0) + 1)
        self._sums = np.pad(self._sums, ((0, 0), (0, 0), (0, classes - self._sums.shape[2])))
        parts = (found[found == expected], expected, found)
        self._sums[self.images % GROUPS] += [np.bincount(part, minlength=classes) for part in parts]
        self.images += 1
        self.images_with.update(np.flatnonzero(np.bincount(expected)).tolist())

    def mean_iou(self, least_share: float = 0) -> MeanIou:
        """The mean IoU of the classes that have more than that share of the expected pixels."""
        right, expected, found = self._sums[: self.images].swapaxes(0, 1)
        present = expected.sum(axis=0) > least_share * expected.sum()
        return MeanIou(right * present, (expected + found - right) * present, len(right))

    def share_right(self) -> PooledShare:
        return PooledShare(*self._sums[: self.images, :2].sum(axis=2).T)


class _Expected:
    """The same counts, with the reference's probabilities in place of the labels, at each temperature."""

    def __init__(self) -> None:
        self._images, self._sums = 0, np.zeros(0)

    def add(self, answer: ClassMap, reference: ClassMap) -> None:
        if (sampled := reference.sampled()) is None:
            return
        shares, places = sampled
        if not self._images:
            self._sums = np.zeros((GROUPS, 2, 2, *shares.shape[:2]))
        for model, each in enumerate((reference, answer)):
            chosen = np.arange(shares.shape[1])[:, None] == each.at(places)
            shared = (shares * chosen).sum(axis=2)
            self._sums[self._images % GROUPS, model] += shared, shares.sum(axis=2) + chosen.sum(axis=1) - shared
        self._images += 1

    def drop(self, temperature: int, labelled: MeanIou) -> Estimate | None:
        """The expected drop in the mean IoU of the classes that the labels hold."""
        if not self._images:
            return None
        sums, present = self._sums[: self._images, :, :, temperature], labelled.joint.any(axis=0)
        present = np.pad(present, (0, sums.shape[-1]))[: sums.shape[-1]]
        before, after = (MeanIou(sums[:, at, 0] * present, sums[:, at, 1] * present, len(sums)) for at in (0, 1))
        return before.drop_to(after)


class Overlaps(Accumulator[ClassMap]):
    def __init__(self) -> None:
        self._labelled, self._compared, self._expected = _Counts(), _Counts(), _Expected()
        self._log_loss = np.zeros(len(TRIED))  # of the labels, at each temperature

    def against_label(self, answer: ClassMap, sample: Sample) -> None:
        assert sample.mask
        truth = masks.read(sample.mask)
        self._labelled.add(answer.in_image(sample.image_framing, truth.shape), truth)
        if sampled := answer.sampled():
            shares, (rows, columns) = sampled
            grid = ClassMap(np.arange(shares.shape[2]).reshape(len(rows), len(columns)), None, answer.size)
            step = max(min(truth.shape) // SAMPLED_SIDE, 1)
            pixels, labels = (x[::step, ::step] for x in (grid.in_image(sample.image_framing, truth.shape), truth))
            known = (pixels >= 0) & (labels >= 0)
            self._log_loss -= np.log(shares[:, labels[known], pixels[known]] + 1e-6).sum(axis=1)

    def against_reference(self, answer: ClassMap, reference: ClassMap) -> float:
        found = answer.in_image(Framing(answer.size[::-1], (1, 1), (0, 0)), reference.numbers.shape)
        self._compared.add(found, reference.numbers)
        self._expected.add(answer, reference)
        return float((found != reference.numbers).mean())

    def statistics(self) -> dict[str, Statistic]:
        statistics: dict[str, Statistic] = {MIOU.name: self._labelled.mean_iou()} if self._labelled.images else {}
        if self._compared.images:
            statistics[AGREEMENT_MIOU.name] = self._compared.mean_iou(FEWEST_PIXELS)
            statistics[MATCHES.name] = self._compared.share_right()
        return statistics

    def expected_drops(self, reference: Self) -> dict[str, Estimate]:
        if not reference._labelled.images:
            return {}
        found = self._expected.drop(int(reference._log_loss.argmin()), reference._labelled.mean_iou())
        return {MIOU.name: found} if found else {}

    def reference_gives_one_answer(self) -> bool:
        return len(self._compared.mean_iou(FEWEST_PIXELS).per_class) == 1

    def per_class(self) -> dict[int, float]:
        return self._labelled.mean_iou().per_class

    def class_counts(self) -> Counter[int]:
        return self._labelled.images_with
