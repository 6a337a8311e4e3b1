"""Asks whether a simple other reading of the labels would fit a model's answers far better.

Whatever the task, a few samples give a list of labelled things: an image, a tag, an object or a region of a mask. Each
has the classes that the model gave it. A reading gets a thing right if it turns its label into one of those.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
import scipy

from octavo.config.spec import BoxForm, Labels, Numbering
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.core.parallel import in_parallel
from octavo.datasets import images
from octavo.datasets.dataset import Box, Dataset, Record
from octavo.datasets.labels import boxes, masks
from octavo.datasets.labels.classes import match
from octavo.datasets.labels.numbering import IN_WORDS
from octavo.datasets.labels.pairing import DataClasses, ModelClasses, pair
from octavo.measure.predictor import Answered, Predictor
from octavo.metrics.precision import box_overlaps

PROBES = 80  # the most samples that the model is run on
FEWEST_PROBES = 20  # after each so many, it goes on only while another reading is ahead
ENOUGH_THINGS = 256
SMALLEST_REGION = 0.005  # of a mask's pixels
LEAST_OVERLAP = 0.5
# Another reading must win on so many more images than it loses that luck would do so this rarely, as with 6 to 0.
LUCKY_WIN = 0.02
LUCKY_FIT = 0.005  # and it must fit so much better than answers dealt out at random would
GOOD_FIT = 0.8

FORMS = {"xywh": "left, top, width and height", "xyxy": "corners", "cxcywh": "a centre, width and height"}
OFFSETS = {-1: "classes that count from 1 (1-based)", 1: "a background class before the first label"}


class Thing(NamedTuple):
    """Something with a label in the image of that number, and the classes that the model gave it."""

    image: int
    label: int
    answers: frozenset[int]


@dataclass(frozen=True)
class Fit:
    """For each thing, the class that a reading gives it, or None where it leaves it out."""

    things: Sequence[Thing]
    classes: Sequence[int | None]

    @classmethod
    def of(cls, things: Sequence[Thing], numbers: Mapping[int, int]) -> "Fit":
        return cls(things, [numbers.get(thing.label) for thing in things])

    @property
    def right(self) -> list[bool]:
        return [number in thing.answers for thing, number in zip(self.things, self.classes, strict=True)]

    @property
    def counted(self) -> list[int]:
        return [number for number in self.classes if number is not None]

    @property
    def score(self) -> int:
        """The things that it gets right, less those that it gets wrong."""
        return 2 * sum(self.right) - len(self.counted)

    @property
    def answered(self) -> Counter[int]:
        return Counter(number for thing in self.things for number in thing.answers)


def better_reading(
    dataset: Dataset, model: Predictor, ours: DataClasses, theirs: ModelClasses, numbers: Mapping[int, int]
) -> str | None:
    """Where one is far better than pairing the classes by `numbers`: what it is, and the keys that say so."""
    keys = dataset.listing.settled
    pairings = {frozenset(numbers.items()): Labels()}
    for change in _numberings(ours):
        with suppress(OctavoError):  # that reading gives a class that the model lacks
            pairings.setdefault(frozenset(pair(ours, theirs, change.over(keys)).numbers.items()), change)
    placings = list(_placings(dataset))
    if not dataset or len(pairings) * len(placings) == 1:
        return None
    for seen, things in enumerate(_gather(dataset, model, [placing.over(keys) for placing in placings]), 1):
        if seen % FEWEST_PROBES and seen < len(dataset):
            continue
        now = Fit.of(things[0], numbers)
        others = [
            (change.over(placing), Fit.of(found, dict(paired)))
            for placing, found in zip(placings, things, strict=True)
            for paired, change in pairings.items()
        ]
        if numbers and all(fit.score <= now.score for _, fit in others):  # the usual case, which should cost little
            return None
        if len(now.things) >= ENOUGH_THINGS:
            break
    # Finding an object at all is luck at most half of the time, whatever its class.
    luck = 0.5 if dataset.samples[0].boxes is not None else 1
    better = [(change, fit) for change, fit in others if _wins(fit, now) and _beats_chance(fit, luck)]
    if not better:
        return None
    change, fit = max(better, key=lambda each: each[1].score)
    what = "objects" if luck < 1 else "regions" if ours.of_masks else "labels"
    before = f", against {sum(now.right)} of {len(now.counted)} now" if numbers else ""
    # The keys would mend the score, and leave a file whose answers have the wrong names.
    by_names = Fit.of(fit.things, match(dict(enumerate(ours.classes.names)), theirs.names)).classes
    renames = any(named not in (None, number) for named, number in zip(by_names, fit.classes, strict=True))
    doubt = (
        renames
        * " That goes against the model's names, so first check the order of `classes`, and preprocess.channels."
    )
    return (
        f"The model's answers fit far better with {_in_words(change, ours)}: they match {sum(fit.right)} of "
        f"{len(fit.counted)} {what}{before}.{doubt} To read them so, add {_as_options(change, keys)}."
    )


def _numberings(ours: DataClasses) -> Iterator[Labels]:
    """The simplest come first, since the first of equal ones is named."""
    for numbering in get_args(Numbering):
        if numbering != "coco" or len(ours.classes.names) in (0, 80):
            yield from (Labels(numbering=numbering, offset=offset) for offset in (0, -1, 1))
    if ours.of_masks:
        yield Labels(ignore=(0,))
        if (levels := sorted(ours.used)) and levels[-1] == masks.VOID and levels[len(levels) // 2] > len(levels):
            yield Labels(numbering="consecutive", offset=0, map={str(masks.VOID): str(len(levels) - 1)})  # greys


def _placings(dataset: Dataset) -> Iterator[Labels]:
    """The ways to read where the boxes are. The first changes nothing."""
    listing, keys = dataset.listing, dataset.listing.settled
    yield Labels()
    if listing.box_form and any(sample.boxes for sample in dataset.samples):
        yield from (Labels(boxes=form) for form in get_args(BoxForm) if form != (keys.boxes or listing.box_form))
    if any(sample.boxes and sample.listed_size for sample in dataset.samples):
        yield Labels(sizes="listed" if keys.sizes == "real" else "real")


def answers_for(dataset: Dataset, model: Predictor) -> Iterator[Answered | None]:
    """None stands for a corrupt image or a broken answer, which scoring names and counts."""

    def answer(record: Record) -> Answered | None:
        with suppress(images.CorruptImage):
            found = model.answer([model.sample(dataset, record)])[0]
            return None if found.broken else found
        return None

    yield from in_parallel(answer, dataset.samples)


def _gather(dataset: Dataset, model: Predictor, placings: Sequence[Labels]) -> Iterator[list[list[Thing]]]:
    """After each sample: the labelled things so far, once for each way to place their boxes."""
    gathered: list[list[Thing]] = [[] for _ in placings]
    for image, found in enumerate(answers_for(dataset, model)):
        if found:
            records = [boxes.reread(found.sample.record, dataset.listing.box_form, keys) for keys in placings]
            for things, own in zip(gathered, _things(found, model, records), strict=True):
                things += [Thing(image, label, frozenset(answers)) for label, answers in own]
        yield gathered


def _things(found: Answered, model: Predictor, records: list[Record]) -> list[list[tuple[int, list[int]]]]:
    record = records[0]
    if found.sample.mask:
        return [_regions(found)]
    prediction = model.task.display.explain(found.answer, found.sample, ())
    if record.boxes is not None:
        size = found.sample.image_framing.size
        corners = np.array([each.box for each in prediction.boxes or ()]).reshape(-1, 4) / (size * 2)
        classes = np.array([each.index for each in prediction.boxes or ()], int)
        placed = ([box for box in each.boxes or () if not box.crowd] for each in records)
        return [[(box.label, classes[_covers(box, corners)].tolist()) for box in objects] for objects in placed]
    ranked = prediction.labels or ()
    given = ranked[:1] if record.tags is None else [each for each in ranked if each.score > 0.5]
    return [[(label, [each.index for each in given]) for label in record.class_numbers]]


def _regions(found: Answered) -> list[tuple[int, list[int]]]:
    """Each value of the mask that covers more than a speck, with the class that most of its pixels were given."""
    assert found.sample.mask
    values = masks.read(found.sample.mask)
    given = found.answer.in_image(found.sample.image_framing, values.shape)
    values, given = values[given >= 0], given[given >= 0]
    large = np.flatnonzero(np.bincount(values) > SMALLEST_REGION * values.size).tolist()
    return [(value, [int(np.bincount(given[values == value]).argmax())]) for value in large]


def _covers(box: Box, corners: Array) -> Array:
    """Which of the detections' corners are of this object."""
    labelled = np.array([[box.x, box.y, box.x + box.width, box.y + box.height, 0]])
    return box_overlaps(corners, labelled)[:, 0] >= LEAST_OVERLAP


def _wins(other: Fit, now: Fit) -> bool:
    """A sign test over the images, since the things of one image go right or wrong together."""
    right, answered = other.right, now.answered
    if sum(right) >= GOOD_FIT * len(other.counted):
        # It also gains by leaving out what is labelled as a class that the model never gives.
        dropped = (
            new is None and old is not None and not answered[old]
            for new, old in zip(other.classes, now.classes, strict=True)
        )
        right = [hit or excused for hit, excused in zip(right, dropped, strict=True)]
    changes = np.array(right, int) - np.array(now.right, int)
    by_image = np.bincount([thing.image for thing in now.things], changes) if len(changes) else changes
    won, lost = int((by_image > 0).sum()), int((by_image < 0).sum())
    return bool((changes > 0).sum() >= 2 * (changes < 0).sum()) and chance_of(won, won + lost, 0.5) < LUCKY_WIN


def _beats_chance(fit: Fit, luck: float) -> bool:
    """A model that nearly always gives one answer fits any reading that makes most labels that class."""
    answered, counted = fit.answered, fit.counted
    chance = luck * sum(answered[number] for number in counted) / max(len(fit.things) * len(counted), 1)
    return chance_of(sum(fit.right), len(counted), chance) < LUCKY_FIT


def chance_of(hits: int, tries: int, chance: float) -> float:
    """The binomial probability of that many hits or more."""
    return float(scipy.special.bdtrc(hits - 1, tries, chance)) if hits else 1.0


def _in_words(change: Labels, ours: DataClasses) -> str:
    plain = change.numbering == "ids" and change.offset and not ours.classes.ids
    is_sorted = change.numbering == "ids" and not ours.classes.numbered  # names have no ids but their places
    parts = [
        change.numbering and not plain and ("the classes in sorted order" if is_sorted else IN_WORDS[change.numbering]),
        (change.ignore or (ours.of_masks and change.offset == -1)) and "0 as no label",
        OFFSETS.get(change.offset or 0),
        change.map and "white as a class",
        change.boxes and f"boxes written as {FORMS[change.boxes]}",
        change.sizes and f"boxes that refer to each image's {change.sizes} size",
    ]
    return ", and with ".join(str(part) for part in parts if part)


def _as_options(change: Labels, keys: Labels) -> str:
    """The fewest `-S` options that make the change. An offset alone is added to the ids."""
    stated = change.model_dump(mode="json", exclude_defaults=True)
    if change.offset == 0 and not keys.offset:
        del stated["offset"]
    elif change.numbering == "ids" and keys.numbering in (None, "ids"):
        del stated["numbering"]
    stated |= {f"map.{name}": number for name, number in stated.pop("map", {}).items()}
    if change.ignore:
        values = ",".join(map(str, change.over(keys).ignore))
        stated["ignore"] = f"[{values}]" if "," in values else values  # DVC takes a bare comma for a sweep
    return " ".join(f"-S {shlex.quote(f'labels.{key}={value}')}" for key, value in stated.items())
