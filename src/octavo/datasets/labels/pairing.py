"""Pairs a data set's classes with a model's: by the keys of `labels`, or else by name, by number or in sorted order."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from octavo.config.spec import Labels
from octavo.core.errors import OctavoError, did_you_mean
from octavo.datasets.dataset import ClassList
from octavo.datasets.labels.classes import IMAGENET, are_placeholders, match, readable
from octavo.datasets.labels.masks import BLACK_AND_WHITE, VOID
from octavo.datasets.labels.names import coco
from octavo.datasets.labels.numbering import counted, id_of, name_of

REMEDY = "or list the model's classes in order with -S classes=FILE."


class UnrelatedLabels(OctavoError):
    """No folder or label is a class of the model, so they may not be classes at all."""


@dataclass(frozen=True)
class ModelClasses:
    """`names` are the model's own, and `customary` the usual ones for its `count`. Either may be empty.

    With `gives_ids`, its numbers are those of the data that it was trained on, in which 0 is the background.
    """

    names: tuple[str, ...] = ()
    count: int | None = None
    customary: tuple[str, ...] = ()
    gives_ids: bool = False

    @property
    def known(self) -> tuple[str, ...]:
        return self.names or self.customary


@dataclass(frozen=True)
class DataClasses:
    """`used` are the labels that the samples have. Those `of_masks` are the values of pixels."""

    source: str
    classes: ClassList
    used: frozenset[int]
    of_masks: bool = False

    def name(self, label: int) -> str:
        return name_of(label, self.classes)


@dataclass(frozen=True)
class Pairing:
    """The model's class for each label, and a name for each of those. A mask's value that is missing is no label.

    `remark` is what was assumed, to be logged at `level`.
    """

    numbers: Mapping[int, int]
    names: tuple[str, ...]
    remark: str | None = None
    level: int = logging.WARNING


def pair(data: DataClasses, model: ModelClasses, keys: Labels) -> Pairing:
    """Raises where the labels can't be the model's classes."""
    mapped = _mapped(data, model, keys.map)
    if data.of_masks:
        mapped = _white(data, model, keys, mapped) | mapped
        void = {*keys.ignore, *([VOID] if (model.count or 0) <= VOID else [])}
        present = tuple(value for value in data.classes.present if value not in void)
        data = replace(data, used=data.used - void, classes=data.classes.model_copy(update={"present": present}))
    rest = replace(data, used=data.used - mapped.keys())
    if keys.numbering or keys.offset is not None:
        found = _by_keys(rest, model, keys)
    elif model.gives_ids and not model.names:
        found = _by_keys(rest, model, _usual_ids(data.classes))
    else:
        found = _by_default(rest, model)
    numbers = {label: found.numbers[label] for label in rest.used} | mapped
    if data.of_masks:  # as where 0 is no label, and the classes count from 1
        numbers = {value: number for value, number in numbers.items() if number != -1}
    _check_range(data, numbers, model.count)
    return replace(found, numbers=numbers)


def _mapped(data: DataClasses, model: ModelClasses, pairs: Mapping[str, str]) -> dict[int, int]:
    """What `labels.map` says. Each side is a name or a number."""
    labels = {*data.used, *range(len(data.classes.names)), *data.classes.present}
    own = {str(id_of(label, data.classes)): label for label in labels} | {data.name(label): label for label in labels}
    found = {}
    for name, theirs in pairs.items():
        number = match({0: theirs}, model.known).get(0, int(theirs) if theirs.isdecimal() else None)
        if name not in own and not name.isdecimal():
            raise OctavoError(f'labels.map: {data.source} has no class "{name}"{did_you_mean(name, own)}')
        if number is None:
            raise OctavoError(f'labels.map: the model has no class "{theirs}"{did_you_mean(theirs, model.known)}')
        if name in own:
            found[own[name]] = number
    return found


def _white(data: DataClasses, model: ModelClasses, keys: Labels, mapped: Mapping[int, int]) -> dict[int, int]:
    """In masks that are all black and white, white is the second of two classes."""
    if data.classes != BLACK_AND_WHITE or VOID in keys.ignore or VOID in mapped:
        return {}
    if (model.count or 2) > 2:
        raise OctavoError(
            f"{data.source}: its masks are black and white, and the model has {model.count} classes. Say which of them "
            f"white is, as in -S labels.map.{VOID}=1, or that it is no label, with -S labels.ignore={VOID}."
        )
    return {VOID: 1}


def _usual_ids(classes: ClassList) -> Labels:
    """The keys that fit labels to a model whose class 0 is the background, since the data may count from 0."""
    if classes.ids:
        return Labels(numbering="ids")
    if len(match(dict(enumerate(classes.names)), tuple(coco().values()))) == len(coco()):
        return Labels(numbering="coco")
    return Labels(offset=int(min(classes.present, default=0) == 0))


def _by_keys(data: DataClasses, model: ModelClasses, keys: Labels) -> Pairing:
    own = counted(keys.numbering or "ids", data.classes, data.used)
    numbers = {label: number + (keys.offset or 0) for label, number in own.items()}
    named = {number: data.name(label) for label, number in numbers.items() if label < len(data.classes.names)}
    count = model.count or min(max(named, default=-1) + 1, 10 * IMAGENET)
    return Pairing(numbers, model.known or (tuple(named.get(n, str(n)) for n in range(count)) if named else ()))


def _by_default(data: DataClasses, model: ModelClasses) -> Pairing:
    names = data.classes.names
    matched = match({label: data.name(label) for label in data.used if label < len(names)}, model.known)
    if data.used and len(matched) == len(data.used):
        background = not model.names and model.count == IMAGENET + 1
        remark = "The model has 1,001 classes: assuming that the first is the background." if background else None
        return Pairing(matched, model.known, remark, logging.INFO)
    if not data.classes.numbered and data.used:
        return _in_sorted_order(data, model, matched)
    if data.used and not names and all(str(label) in model.names for label in data.used):
        return Pairing({label: model.names.index(str(label)) for label in data.used}, model.names)
    if data.classes.ids and are_placeholders(names) and model.count == data.classes.ids[-1] + 1:
        return _by_keys(data, model, Labels(numbering="ids"))  # the model has a place for each id
    numbers = {label: label for label in data.used}
    _check_range(data, numbers, model.count)
    shown = model.names or (names if len(names) == model.count or not model.known else model.known)
    return Pairing(numbers, shown, _doubt_of_numbers(data, model, matched))


def _doubt_of_numbers(data: DataClasses, model: ModelClasses, matched: Mapping[int, int]) -> str | None:
    """Classes that have names go by their numbers only with a warning, and not at all where the names say otherwise."""
    strange = [label for label in sorted(data.used - matched.keys()) if not are_placeholders([data.name(label)])]
    listed = len(data.classes.present or data.classes.names)
    as_many = model.count in (listed, len(data.classes.names))
    if not strange or (as_many and are_placeholders(model.names)) or not (model.count or model.names):
        return None
    name, known = data.name(strange[0]), readable(model.known)
    if are_placeholders(model.known):
        return (
            f"{data.source} names {listed} classes, and the model has {model.count} without names. "
            f'They go by their order, so "{name}" is its class {strange[0]}. Name its classes with -S classes=FILE.'
        )
    contradicted = sum(label != number for label, number in matched.items()) > len(matched) / 2
    if contradicted or (model.names and not matched and not as_many):
        raise OctavoError(
            f'{data.source}: its classes are numbered otherwise than the model\'s, and "{name}" is not one of '
            f"them{did_you_mean(name, known)} Pair it with one by labels.map, {REMEDY}"
        )
    return f'{data.source}: going by its number, "{name}" is the model\'s "{known[strange[0]]}".'


def _in_sorted_order(data: DataClasses, model: ModelClasses, matched: Mapping[int, int]) -> Pairing:
    """Names that the model doesn't know can still be all of its classes, sorted, as torchvision numbers them."""
    names = data.classes.names
    if len(names) == model.count and not (model.names and matched):
        remark = f"Assuming that the model numbers the classes of {data.source} in sorted order."
        if model.names:
            remark += f' So "{names[0]}" is its "{model.names[0]}".'
        return Pairing({n: n for n in data.used}, names, remark, logging.WARNING if model.names else logging.INFO)
    strange, known = data.name(min(data.used - matched.keys())), readable(model.known)
    cause = f'"{strange}" is not one of the model\'s classes, or is several{did_you_mean(strange, known)}'
    if not known:
        cause = (
            f'it has {len(names)} classes, such as "{strange}", and the model {model.count or "some"} without names.'
        )
    raise (OctavoError if matched else UnrelatedLabels)(f"{data.source}: {cause} Pair it by labels.map, {REMEDY}")


def _check_range(data: DataClasses, numbers: Mapping[int, int], count: int | None) -> None:
    low, high = min(numbers.values(), default=0), max(numbers.values(), default=0)
    if low >= 0 and high < (count or high + 1):
        return
    if high == count and (low >= 1 or data.of_masks):
        cause = "They seem to count from 1 (1-based). If so, add -S labels.offset=-1."
    elif data.of_masks:
        cause = "Name the values that mean no label with -S labels.ignore, or pair them with classes by labels.map."
    else:
        cause = "Check that the labels belong to this model, or name its classes with -S classes=FILE."
    expected = f"from 0 to {count - 1} for the model's {count:,} classes" if count else "from 0 up"
    what = "masks with class numbers" if data.of_masks else "labels"
    raise OctavoError(f"{data.source}: expected {what} {expected}, received {low} to {high}. {cause}")
