"""Brings a data set's labels into one model's terms."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset, LabelKind, Record
from octavo.datasets.labels import boxes, masks, pictures
from octavo.datasets.labels.classes import match, readable
from octavo.datasets.labels.pairing import DataClasses, ModelClasses, Pairing, UnrelatedLabels, pair
from octavo.datasets.layouts import feeds
from octavo.measure.answer_check import misread_pictures, misread_texts
from octavo.measure.label_check import FEWEST_PROBES, PROBES, better_reading
from octavo.measure.predictor import Predictor

log = logging.getLogger(__name__)

WITH_CLASSES: tuple[LabelKind, ...] = ("label", "boxes", "mask", "tags")
ANSWER_CHECKS = {"text": misread_texts, "target": misread_pictures}


@dataclass(frozen=True)
class Prepared:
    """Images whose labels, if `labelled`, are the model's class numbers. `classes` are names to show."""

    dataset: Dataset
    labelled: bool
    classes: tuple[str, ...]

    def unlabelled(self) -> "Prepared":
        return Prepared(self.dataset, False, self.classes)

    def renumbered(self, numbers: Mapping[int, int]) -> "Prepared":
        """For a model that has the same classes under those other numbers."""
        dataset = self.dataset.holding(_renumbered(sample, numbers) for sample in self.dataset.samples)
        of_masks = dataset.mask_numbers and {value: numbers[old] for value, old in dataset.mask_numbers.items()}
        return replace(self, dataset=replace(dataset, mask_numbers=of_masks))


def shown_classes(model: Predictor) -> tuple[str, ...]:
    """The model's own class names, or else the customary ones for its number of classes."""
    return readable(_classes_of(model).known)


def prepare(dataset: Dataset, model: Predictor, need_labels: bool = False, probes: int = PROBES) -> Prepared:
    """Fits a data set's labels to a model, and stops if its answers for `probes` samples show them to be misread.

    Unless labels are needed, folders that are no classes are just folders.
    """
    if dataset.aligned:
        return Prepared(dataset, True, readable(dataset.classes))
    if dataset.holds_arrays and not model.task.reads_any_output:
        dataset = feeds.part_batches(dataset, model.feeder.ports)
    dataset, scoring = _with_own_labels(dataset.read_as(model.spec.labels), model), model.task.scoring
    unlabelled = Prepared(dataset, False, shown_classes(model))
    if not scoring.labels:
        return replace(unlabelled, dataset=_placed(dataset))
    kind = scoring.labels[0]
    labelled = dataset.holding(sample for sample in dataset.samples if sample.has(kind))
    one_class = kind == "label" and len({sample.label for sample in labelled.samples}) < 2
    # A list that reads as tags is no attempt at boxes or pictures.
    at_fault = kind in ("label", "text") or not dataset.listing.tag_classes
    if dataset.listing.fault and at_fault and (one_class or not labelled):
        raise OctavoError(dataset.listing.fault)
    if probes and not labelled and (stray := pictures.unpaired(dataset, kind)):
        if need_labels:
            raise OctavoError(stray)
        log.warning("Scoring without labels. %s", stray)
    # Where all images have one label, any neighbour has it too.
    if not labelled or (one_class and not scoring.labels_are_classes):
        return unlabelled
    pairing = None
    if kind in WITH_CLASSES and scoring.labels_are_classes:
        try:
            pairing = _checked_pairing(labelled, model, kind, probes)
        except UnrelatedLabels as error:
            if need_labels:
                raise
            log.warning("Scoring without labels. %s", error)
            bare = dataset.listing.changed(samples=tuple(sample.only() for sample in dataset.samples), fault=None)
            return replace(unlabelled, dataset=replace(dataset, listing=bare))
    elif (check := ANSWER_CHECKS.get(kind)) and labelled.listing.settled.check:
        _stop_for(check(labelled.shuffled().first(min(probes, FEWEST_PROBES)), model), dataset)
    if left_out := len(dataset) - len(labelled):
        log.warning("%d images of %s have no label, and are left out.", left_out, dataset.source)
    if pairing and kind == "mask":
        labelled = replace(labelled, mask_numbers=pairing.numbers)
    elif pairing:
        labelled = _placed(labelled.holding(_renumbered(sample, pairing.numbers) for sample in labelled.samples))
    names = pairing.names if pairing else _classes_of(model).known or (dataset.classes if kind == "label" else ())
    return prepare(replace(labelled, aligned=True, listing=labelled.listing.changed(classes=names)), model)


def _classes_of(model: Predictor) -> ModelClasses:
    count = model.class_count or len(model.classes) or None
    customary = model.task.display.customary_classes(count or 0)
    return ModelClasses(model.classes, count, customary, model.decoder.gives_ids)


def _with_own_labels(dataset: Dataset, model: Predictor) -> Dataset:
    """Drops the labels that the task doesn't read. A task that reads none leaves them to the user's own metric."""
    listing, kinds = dataset.listing, model.task.scoring.labels
    if not kinds:
        return dataset.holding(s.only("text" if listing.texts else "label", "boxes", "target") for s in dataset.samples)
    if "tags" in kinds and listing.tag_classes:
        whole = dict(enumerate(listing.classes))
        if whole and len(match(whole, model.classes)) == len(whole):  # "sea lion" is one class, not two tags
            dataset = replace(dataset, listing=listing.changed(tag_classes=None))
        keep: LabelKind = "tags" if dataset.listing.tag_classes else "label"
        dataset = dataset.holding(sample.only(keep) for sample in dataset.samples)
    return dataset.holding(map(model.task.scoring.own_labels, dataset.samples))


def _checked_pairing(dataset: Dataset, model: Predictor, kind: LabelKind, probes: int) -> Pairing:
    if kind == "mask":
        used = {value for s in dataset.samples if s.mask for value in masks.values_in(dataset.path(s.mask))}
    else:
        used = {number for sample in dataset.samples for number in sample.class_numbers}
    ours = DataClasses(dataset.source, dataset.listing.class_list(kind), frozenset(used), kind == "mask")
    theirs, keys = _classes_of(model), dataset.listing.settled
    probed = dataset.shuffled().first(probes if keys.check else 0)
    try:
        pairing = pair(ours, theirs, keys)
    except OctavoError as error:
        if advice := better_reading(probed, model, ours, theirs, {}):
            raise type(error)(f"{error} {advice}") from None
        raise
    _stop_for(better_reading(probed, model, ours, theirs, pairing.numbers), dataset)
    if pairing.remark:
        log.log(pairing.level, "%s", pairing.remark)
    return pairing


def _stop_for(advice: str | None, dataset: Dataset) -> None:
    if advice:
        raise OctavoError(
            f"The labels of {dataset.source} seem to be misread. {advice} If they are right as they are, add "
            "-S labels.check=false."
        )


def _renumbered(sample: Record, numbers: Mapping[int, int]) -> Record:
    return replace(
        sample,
        label=None if sample.label is None else numbers[sample.label],
        boxes=sample.boxes and tuple(box._replace(label=numbers[box.label]) for box in sample.boxes),
        tags=sample.tags and tuple(sorted({numbers[tag] for tag in sample.tags})),
    )


def _placed(dataset: Dataset) -> Dataset:
    """Converts the boxes to the form and size that were settled, and marks them as converted."""
    listing = dataset.listing
    samples = (replace(boxes.reread(s, listing.box_form, listing.settled), listed_size=None) for s in listing.samples)
    return replace(dataset, listing=listing.changed(samples=tuple(samples), box_form=None))
