"""Chooses the images that a model is trained, calibrated and scored on."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.datasets.layouts import open_dataset
from octavo.datasets.splits import Picked, pick, scoring_part, training_part

log = logging.getLogger(__name__)

Samples = int | Literal["all"]

FEW_SAMPLES = 16
RESERVED = 256  # set aside for calibration however few are asked for, so that experiments share their evaluation set
HELD_OUT = 0.3  # of a data set without splits, where a model is trained on it
LEFT_OVER = 256
ON_CALIBRATION = (
    "Scored on the calibration images, since no others were left: expect a little worse on new images. "
    "Give other images to score on for a fair figure."
)


@dataclass(frozen=True)
class Splits:
    train: Dataset | None
    calibration: Dataset
    evaluation: Dataset


def data(
    source: str,
    base: Path,
    *,
    calibration: str | None = None,
    samples: Samples = 256,
    train: bool = False,
    limit: int | None = None,
    sha256: str | None = None,
) -> Splits:
    """The pipeline's sets, from a source and perhaps separate calibration images.

    The source's own splits are kept. Without any, a seeded part is held out, which is never less than half unless a
    model is trained on the rest. Calibration images come from the training part, where there is one.
    """
    whole = open_dataset(source, base, sha256).shuffled()
    separate = open_dataset(calibration, base).shuffled() if calibration else None
    _check_alike(whole, separate)
    learning, scoring = training_part(whole), scoring_part(whole)
    if learning is None and (train or not separate):
        reserved = min(len(scoring) // 2, len(scoring) if samples == "all" else max(samples, RESERVED))
        cut = max(1, round(len(scoring) * (1 - HELD_OUT)) if train else reserved)
        learning, scoring = scoring.first(cut), whole.holding(scoring.samples[cut:])
    pool = (training_part(separate) or separate) if separate else learning
    assert pool is not None
    calibrating = _calibration(pool, samples)
    if not train:
        return Splits(None, calibrating.dataset, _evaluation(scoring, limit, calibrating))
    assert learning is not None
    training = _training(learning)
    seen = replace(calibrating, contents=calibrating.contents | training.contents)
    return Splits(training.dataset, calibrating.dataset, _evaluation(scoring, limit, seen))


def split_once(source: Dataset, eval_data: Dataset | None, samples: Samples, keep_apart: bool = False) -> Splits:
    """The sets of `octavo quantize`: calibration comes first, and a sample of what it leaves is scored.

    With `keep_apart`, as for a search, it always leaves some.
    """
    whole, separate = source.shuffled(), scoring_part(eval_data.shuffled()) if eval_data else None
    _check_alike(whole, separate)
    if keep_apart and not separate and not training_part(whole):
        most = max(round(len(whole) * (1 - HELD_OUT)), 1)
        samples = most if samples == "all" else min(samples, most)
    calibrating = _calibration(training_part(whole) or whole, samples)
    if separate:
        return Splits(None, calibrating.dataset, _evaluation(separate, None, calibrating))
    if training_part(whole):
        rest = scoring_part(whole)
    else:
        last = calibrating.dataset.samples[-1].name
        after = next(index for index, sample in enumerate(whole.samples, 1) if sample.name == last)
        rest = whole.holding(whole.samples[after:] if len(calibrating.dataset) == samples else ())
    return Splits(None, calibrating.dataset, _evaluation(rest, LEFT_OVER, calibrating))


def _check_alike(one: Dataset, other: Dataset | None) -> None:
    if other and one.holds_arrays != other.holds_arrays:
        arrays, images = (one, other) if one.holds_arrays else (other, one)
        raise OctavoError(f"data: {arrays.source} holds arrays, and {images.source} images. Give both in one form.")


def _calibration(pool: Dataset, samples: Samples) -> Picked:
    picked = pick(pool, None if samples == "all" else samples, "calibration")
    if len(picked.dataset) < FEW_SAMPLES:
        log.warning(
            "Calibrating on only %d images: so few may miss the ranges of real ones. 100 or more are usual.",
            len(picked.dataset),
        )
    return picked


def _training(dataset: Dataset) -> Picked:
    labelled = dataset.holding(sample for sample in dataset.samples if sample.label is not None)
    if len({sample.label for sample in labelled.samples}) < 2:
        raise OctavoError(
            dataset.listing.fault
            or f'data: training needs labels of two classes or more, and "{dataset.source}" lacks them. '
            "Give a folder for each class, or a label list."
        )
    if not labelled.classes:
        count = max(sample.label or 0 for sample in labelled.samples) + 1
        labelled = replace(
            labelled, listing=labelled.listing.model_copy(update={"classes": tuple(map(str, range(count)))})
        )
    return pick(labelled, None, "training")


def _evaluation(pool: Dataset, limit: int | None, seen: Picked) -> Dataset:
    picked = pick(pool, limit, "evaluation", besides=seen.contents)
    if not picked.dataset:
        log.warning(ON_CALIBRATION)
        # Where the pool is all copies, its own labels still count.
        return replace(pick(pool, limit, "evaluation").dataset or seen.dataset, note=ON_CALIBRATION)
    if not picked.shared:
        return picked.dataset
    note = (
        f"{picked.shared:,} evaluation images overlap with the calibration or training images (the same content), "
        "and were left out of the scores."
    )
    log.warning(note)
    return replace(picked.dataset, note=note)
