"""The ways of counting a data set's classes, which `labels.numbering` names."""

import re
from collections.abc import Collection

from octavo.config.spec import Numbering
from octavo.datasets.dataset import ClassList
from octavo.datasets.labels import names

IN_WORDS: dict[Numbering, str] = {
    "ids": "the classes' own ids, gaps kept",
    "consecutive": "the classes sorted as numbers, gaps closed",
    "text": "the classes sorted as text (0, 1, 10, 11, 2), as ImageFolder and Keras sort them",
    "names": "the classes sorted by name",
    "coco": "COCO's ids, which run from 1 to 90 for its 80 classes",
}


def id_of(label: int, classes: ClassList) -> int:
    """The number that the data writes for a label."""
    return classes.ids[label] if classes.ids else label


def name_of(label: int, classes: ClassList) -> str:
    """A label's class name, or its id where it has none."""
    return classes.names[label] if label < len(classes.names) else str(id_of(label, classes))


def counted(numbering: Numbering, classes: ClassList, used: Collection[int]) -> dict[int, int]:
    """The number of each label. All the data set's classes count, whether or not the `used` labels have them."""
    labels = sorted({*(classes.present or range(len(classes.names))), *used})
    if numbering == "ids":
        return {label: id_of(label, classes) for label in labels}
    if numbering == "coco":
        ids = list(names.coco())
        return {label: ids[label] if label < len(ids) else -1 for label in labels}
    if numbering == "text" and classes.numbered:
        labels.sort(key=lambda label: str(id_of(label, classes)))
    elif numbering == "names":
        labels.sort(key=lambda label: name_of(label, classes))
    elif numbering == "consecutive" and not classes.numbered:  # "class2" comes before "class10"
        names_of = {label: name_of(label, classes).casefold() for label in labels}
        labels.sort(key=lambda label: re.sub(r"\d+", lambda digits: digits[0].zfill(20), names_of[label]))
    return {label: number for number, label in enumerate(labels)}
