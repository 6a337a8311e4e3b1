"""Chooses the images that a model is trained, calibrated and scored on. The command and the pipeline both use it."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset, shuffle_key
from octavo.datasets.splits import pick, scoring_part, training_part

log = logging.getLogger(__name__)

Samples = int | Literal["all"]

# Of a data set without splits: the share that may calibrate, or that trains a model. The rest is scored.
CALIBRATION_SHARE = 0.5
TRAINING_SHARE = 0.7
SMALLEST_SIDE = 10  # images that each side gets, where there are twice as many: the gate passes no file on fewer


@dataclass(frozen=True)
class Splits:
    train: Dataset | None
    calibration: Dataset
    evaluation: Dataset


def split(
    source: Dataset, calibration: Dataset | None, samples: Samples, *, train: bool = False, limit: int | None = None
) -> Splits:
    """Up to `samples` images to calibrate on, and up to `limit` others of `source` to score on.

    They calibrate from `calibration` if that is given, and otherwise from the training side of `source`. The two sets
    share images only where they were given as the same ones, or where there is just one image.
    """
    _check_alike(source, calibration)
    count = None if samples == "all" else samples
    source, calibration = source.shuffled(), calibration and calibration.shuffled()
    own_training, scoring = training_part(source), scoring_part(source)
    pool = calibration and (training_part(calibration) or calibration)
    training: Dataset | None = None
    if train:
        training, scoring = (
            _keep_apart(own_training, scoring, None, limit, training=True)
            if own_training
            else _divide(scoring, TRAINING_SHARE, None, limit)
        )
        if not pool:
            return Splits(_labelled(training), training.first(count), scoring)
    if pool := pool or own_training:
        return Splits(None if training is None else _labelled(training), *_keep_apart(pool, scoring, count, limit))
    return Splits(None, *_divide(scoring, CALIBRATION_SHARE, count, limit))


def _divide(whole: Dataset, share: float, count: int | None, limit: int | None) -> tuple[Dataset, Dataset]:
    """Up to `count` images to fit on, and up to `limit` to score. Copies of an image count once.

    Its name alone puts an image on a side. It thus stays there as the set grows, and an earlier champion that is
    measured again doesn't meet the images that it was fitted to.
    """
    low = whole.holding(sample for sample in whole.samples if shuffle_key(sample) < share)
    high = whole.holding(whole.samples[len(low) :])
    spare = 2 * SMALLEST_SIDE
    scored = pick(high, limit and limit + spare, "evaluation", distinct=True, part_of=len(whole))
    fitted = pick(low, count and count + spare, "calibration", scored.contents, distinct=True, part_of=len(whole))
    # In a small set, chance may leave a side too few. It then takes the other side's nearest images.
    images = (*fitted.dataset.samples, *scored.dataset.samples)
    if len(images) == 1:
        return whole.holding(images), whole.holding(images)
    fewest_fitted = min(SMALLEST_SIDE, len(images) // 2)
    most_fitted = len(images) - min(SMALLEST_SIDE, len(images) - fewest_fitted)
    cut = min(max(len(fitted.dataset), fewest_fitted), most_fitted)
    return whole.holding(images[:cut]).first(count), whole.holding(images[cut:]).first(limit)


def _keep_apart(
    pool: Dataset, scoring: Dataset, count: int | None, limit: int | None, training: bool = False
) -> tuple[Dataset, Dataset]:
    """Up to `count` images of `pool` to fit on, and up to `limit` of `scoring`, where the two may overlap.

    An image that both hold is scored, unless the fitting is short of images. That takes at most half of those to score.
    """
    purpose = "training" if training else "calibration"
    scored = pick(scoring, limit, "evaluation")
    fitted = pick(pool, count, purpose, scored.contents)
    if not fitted.shared:
        return fitted.dataset, scored.dataset
    distinct = list(dict.fromkeys(scored.contents))
    shared = [content for content in distinct if content in fitted.shared]
    if not fitted.dataset and shared == distinct and not training:
        return scored.dataset.first(count), scored.dataset  # the same images twice, which the gate will not verify
    missing = (count or len(pool)) - len(fitted.dataset)
    given_up = set(shared[: min(missing, len(distinct) // 2)])
    if given_up:
        fitted = pick(pool, count, purpose, set(distinct) - given_up)
    kept = [s for s, content in zip(scored.dataset.samples, scored.contents, strict=True) if content not in given_up]
    note = (
        f"{len(shared):,} evaluation images overlap with the {purpose} images (the same content). "
        f"{len(given_up):,} of them were left out of the scores, and the others out of the {purpose}."
    )
    log.warning(note)
    return fitted.dataset, replace(scoring.holding(kept), note=note)


def _check_alike(one: Dataset, other: Dataset | None) -> None:
    if other and one.holds_arrays != other.holds_arrays:
        arrays, images = (one, other) if one.holds_arrays else (other, one)
        raise OctavoError(f"data: {arrays.source} holds arrays, and {images.source} images. Give both in one form.")


def _labelled(dataset: Dataset) -> Dataset:
    """The images that training can use, with a name for each class."""
    labelled = dataset.holding(sample for sample in dataset.samples if sample.label is not None)
    if len({sample.label for sample in labelled.samples}) < 2:
        raise OctavoError(
            dataset.listing.fault
            or f'data: training needs labels of two classes or more, and "{dataset.source}" lacks them. '
            "Give a folder for each class, or a label list."
        )
    if labelled.classes:
        return labelled
    count = max(sample.label or 0 for sample in labelled.samples) + 1
    return replace(labelled, listing=labelled.listing.model_copy(update={"classes": tuple(map(str, range(count)))}))
