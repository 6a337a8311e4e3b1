"""Class names: the customary ones, and which of a data set's mean which of a model's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from octavo.datasets.labels import names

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


def are_placeholders(classes: Sequence[str]) -> bool:
    """Whether they only number the classes, as "LABEL_0" does. So does an empty list."""
    return all(re.fullmatch(r"(label|class)?\W?_?\d+", name.lower()) for name in classes)


def match(written: dict[int, str], classes: Sequence[str]) -> dict[int, int]:
    """Labels whose name means one class of the model: by its synset, its whole name, or one of its synonyms."""
    tables: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(classes):
        for table, keys in zip(tables, _keys(name), strict=True):
            for key in keys:
                table.setdefault(key, []).append(index)
    if not tables[0] and (usual := customary_names(len(classes), boxes=False)):
        # A model that spells ImageNet's classes as words, in the usual order or not at all, takes synsets too.
        alike = sum(bool(_keys(a)[2] & _keys(b)[2]) for a, b in zip(classes, usual, strict=True))
        if alike > len(usual) / 2 or are_placeholders(classes):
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
