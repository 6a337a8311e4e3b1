"""From a data set's labels to a model's class numbers."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from octavo.core.errors import OctavoError, did_you_mean
from octavo.datasets.dataset import Dataset, Record
from octavo.datasets.labels import names

log = logging.getLogger(__name__)

IMAGENET = 1000
# The classes that Pascal VOC and Darknet spell otherwise than COCO.
COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class UnrelatedLabels(OctavoError):
    """No folder or label is a class of the model, so they may not be classes at all."""


def customary_names(count: int, boxes: bool) -> tuple[str, ...]:
    """ImageNet's or COCO's names, for a model that has as many classes. TensorFlow's put the background first."""
    if boxes:
        by_id = tuple(names.coco().get(number, "N/A") for number in range(max(names.coco()) + 1))  # as DETR counts them
        return {len(names.coco()): tuple(names.coco().values()), len(by_id): by_id}.get(count, ())
    return {IMAGENET: names.imagenet(), IMAGENET + 1: ("background", *names.imagenet())}.get(count, ())


def readable(classes: Sequence[str]) -> tuple[str, ...]:
    """Names without their synsets, and with their numbers where two are alike."""
    short = [names.SYNSET.sub("", name, count=1).strip(" ,:\t") or name for name in classes]
    counts = Counter(short)
    return tuple(f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(short))


def align(dataset: Dataset, classes: tuple[str, ...], count: int | None) -> Dataset:
    """The labelled samples, renumbered for a model with `count` classes, whose names are `classes` if it has any."""
    samples = [sample for sample in dataset.samples if sample.label is not None or sample.boxes is not None]
    boxes = samples[0].boxes is not None
    used = {box.label for sample in samples for box in sample.boxes or ()}
    used |= {sample.label for sample in samples if sample.label is not None}
    count = count or len(classes) or None
    known = classes or customary_names(count or 0, boxes)
    matched = _match({label: dataset.classes[label] for label in used if label < len(dataset.classes)}, known)
    if used and len(matched) == len(used):
        numbers, final = matched, known
        if not classes and count == IMAGENET + 1:
            log.info("The model has 1,001 classes: assuming that the first is the background.")
    elif dataset.listing.numbered:
        numbers = _as_numbered(dataset, used, classes, count)
        if matched and (classes or len(dataset.classes) != count):
            _check_numbers(dataset, min(used - matched.keys()), matched, readable(known))
        final = classes or (dataset.classes if len(dataset.classes) == count or not known else known)
    else:
        numbers, final = _in_sorted_order(dataset, matched, classes, count), dataset.classes
    if left_out := len(dataset) - len(samples):
        log.warning("%d images of %s have no label, and are left out.", left_out, dataset.source)
    same = all(label == number for label, number in numbers.items())
    renumbered = dataset.holding(sample if same else _renumber(sample, numbers) for sample in samples)
    return replace(renumbered, listing=renumbered.listing.model_copy(update={"classes": final, "numbered": True}))


def _renumber(sample: Record, numbers: dict[int, int]) -> Record:
    if sample.label is not None:
        return replace(sample, label=numbers[sample.label])
    return replace(sample, boxes=tuple(box._replace(label=numbers[box.label]) for box in sample.boxes or ()))


def _match(written: dict[int, str], classes: Sequence[str]) -> dict[int, int]:
    """Labels whose name means one class of the model: by its synset, its whole name, or one of its synonyms."""
    tables: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(classes):
        for table, keys in zip(tables, _keys(name), strict=True):
            for key in keys:
                table.setdefault(key, []).append(index)
    if not tables[0] and (usual := customary_names(len(classes), boxes=False)):
        # A model that spells ImageNet's classes as words, in the usual order or not at all, takes synsets too.
        alike = sum(bool(_keys(a)[2] & _keys(b)[2]) for a, b in zip(classes, usual, strict=True))
        if alike > len(usual) / 2 or all(re.fullmatch(r"(label|class)?\W?_?\d+", c.lower()) for c in classes):
            tables[0] = {key: [index] for index, name in enumerate(usual) for key in _keys(name)[0]}
    matched = {}
    exact = Counter(classes)
    for label, name in written.items():
        found = (table.get(key, []) for table, keys in zip(tables, _keys(name), strict=True) for key in sorted(keys))
        if exact[name] == 1:
            matched[label] = classes.index(name)
        elif len(first := next(filter(None, found), [])) == 1:
            matched[label] = first[0]
    return matched


def _keys(name: str) -> tuple[set[str], set[str], set[str]]:
    synset = names.SYNSET.match(name)
    words = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name[synset.end() if synset else 0 :]).casefold())
    synonyms = {COCO_SPELLINGS.get(word.strip(), word.strip()) for word in words.split(",")} - {""}
    return {synset[0].lower()} if synset else set(), {words.strip()} - {""}, synonyms


def _as_numbered(dataset: Dataset, used: set[int], classes: tuple[str, ...], count: int | None) -> dict[int, int]:
    if used and not dataset.classes and all(str(label) in classes for label in used):
        return {label: classes.index(str(label)) for label in used}
    if count and used and max(used) >= count:
        cause = (
            "They seem to count from 1 (1-based): subtract 1 from each."
            if min(used) >= 1 and max(used) == count
            else "Check that the labels belong to this model, or name its classes with -S classes=FILE."
        )
        raise OctavoError(
            f"{dataset.source}: expected labels from 0 to {count - 1} for the model's {count:,} classes, "
            f"received {min(used)} to {max(used)}. {cause}"
        )
    return {label: label for label in used}


def _check_numbers(dataset: Dataset, strange: int, matched: dict[int, int], known: tuple[str, ...]) -> None:
    """Where only some names are the model's, those tell whether the numbers can be trusted."""
    name = dataset.classes[strange] if strange < len(dataset.classes) else str(strange)
    if sum(label != number for label, number in matched.items()) > len(matched) / 2:
        raise OctavoError(
            f'{dataset.source}: its classes are numbered otherwise than the model\'s, and "{name}" is not one of '
            f"them{did_you_mean(name, known)} Rename it, or list the model's classes in order with -S classes=FILE."
        )
    log.warning('%s: going by its number, "%s" is the model\'s "%s".', dataset.source, name, known[strange])


def _in_sorted_order(
    dataset: Dataset, matched: dict[int, int], classes: tuple[str, ...], count: int | None
) -> dict[int, int]:
    """Names that the model doesn't know can still be all of its classes, sorted, as torchvision numbers them."""
    if len(dataset.classes) == count and not (classes and matched):
        level = logging.WARNING if classes else logging.INFO
        log.log(level, "Assuming that the model numbers the classes of %s in sorted order.", dataset.source)
        return {label: label for label in range(count)}
    strange = next(name for label, name in enumerate(dataset.classes) if label not in matched)
    known = readable(classes or customary_names(count or 0, boxes=False))
    cause = f'"{strange}" is not one of the model\'s classes, or is several{did_you_mean(strange, known)}'
    if not known:
        cause = f'it has {len(dataset.classes)} classes, such as "{strange}", and the model {count} without names.'
    raise (OctavoError if matched else UnrelatedLabels)(
        f"{dataset.source}: {cause} Rename it, or list the model's classes in order with -S classes=FILE."
    )
