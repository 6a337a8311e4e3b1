"""A set of images with their labels, and its manifest."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from PIL import Image

from octavo.config.reading import read_json
from octavo.config.spec import BoxForm, Frozen, Labels
from octavo.core import files
from octavo.datasets import arrays, images
from octavo.datasets.builtin import PHOTOGRAPHS
from octavo.datasets.files import Split, on_disk
from octavo.datasets.locate import locate, root_of

LabelKind = Literal["label", "boxes", "outlines", "keypoints", "mask", "text", "tags", "target"]  # fields of `Record`
LABEL_KINDS: tuple[LabelKind, ...] = get_args(LabelKind)
Content = Image.Image | arrays.Arrays

AREA_OF_A_BOX = 0.53  # the share of its box that a person usually fills, for labels that give no area


class Box(NamedTuple):
    """An object's class, top left corner and size, as shares of the upright image's width and height."""

    label: int
    x: float
    y: float
    width: float
    height: float
    crowd: bool = False


@dataclass(frozen=True, slots=True)
class Outline:
    """An object's area in a frame of `size`, width first: polygons of x, y, x, y, or else COCO's run lengths."""

    size: tuple[int, int]
    polygons: Sequence[Sequence[float]] = ()
    runs: str | Sequence[int] | None = None


@dataclass(frozen=True, slots=True)
class Keypoints:
    """x, y and visibility of each point, and the object's area, as shares of the image. Visibility 0 is no label."""

    points: Sequence[float]
    area: float


@dataclass(frozen=True, slots=True)
class Mask:
    """A picture that labels an image: a map of class numbers, or the picture that the model should make of it."""

    name: str
    sha256: str | None = None


class ListedSize(NamedTuple):
    """The width and height that the labels give an image, over its real ones.

    `orientation` is EXIF's, where the listed size is that of the image before it is turned upright.
    """

    width: float
    height: float
    orientation: int = 1


@dataclass(frozen=True, slots=True)
class Record:
    """What a data set lists of one sample: its file and its labels. Reading it for a model gives a `Sample`.

    `name` starts at the data set's root. `boxes` and `tags` are None without labels, and empty where the image shows
    nothing. `outlines` and `keypoints`, where the data has any, hold one entry for each box. `text` is the label as a
    list spells it. `listed_size` is set only where the labels state another size than the image has.
    """

    name: str
    label: int | None = None
    boxes: tuple[Box, ...] | None = None
    split: Split | None = None
    sha256: str | None = None
    outlines: tuple[Outline | None, ...] | None = None
    keypoints: tuple[Keypoints | None, ...] | None = None
    mask: Mask | None = None
    text: str | None = None
    tags: tuple[int, ...] | None = None
    target: Mask | None = None
    listed_size: ListedSize | None = None

    @property
    def labelled(self) -> bool:
        return any(map(self.has, LABEL_KINDS))

    @property
    def is_array(self) -> bool:
        return arrays.is_array_file(arrays.file_and_row(self.name)[0])

    @property
    def class_numbers(self) -> list[int]:
        """Its class, its tags, and the class of each of its objects."""
        own = [] if self.label is None else [self.label]
        return [*own, *(self.tags or ()), *(box.label for box in self.boxes or ())]

    def has(self, kind: LabelKind) -> bool:
        return getattr(self, kind) is not None

    def only(self, *kinds: LabelKind) -> "Record":
        """The record without its other kinds of label."""
        others: dict[str, Any] = {kind: None for kind in LABEL_KINDS if kind not in kinds and self.has(kind)}
        return replace(self, **others) if others else self


class ClassList(Frozen):
    """The classes that one kind of label counts. A label indexes `names`, which is empty for bare numbers.

    `numbered` says that the data states each class's number, where otherwise the names were merely sorted. `ids` are
    those numbers, where they are not the labels themselves. `present` are the labels that the whole data set has, where
    `names` doesn't tell.
    """

    names: tuple[str, ...] = ()
    numbered: bool = True
    ids: tuple[int, ...] = ()
    present: tuple[int, ...] = ()


class Listing(Frozen):
    """What a layout holds. `classes`, `numbered`, `ids` and `present` make the `ClassList` of its labels and boxes.

    `fault` says why labels that seem to be there could not be read: that matters only to a task that needs them.
    `texts` says that a list's labels are words, not class numbers. `box_form` is how the layout writes a box.
    `settled` is what the data set as a whole showed of how to read it, in the keys by which a user would say so.
    """

    samples: tuple[Record, ...]
    classes: tuple[str, ...] = ()
    numbered: bool = False
    fault: str | None = None
    ids: tuple[int, ...] = ()
    present: tuple[int, ...] = ()
    tag_classes: ClassList | None = None
    mask_classes: ClassList | None = None
    texts: bool = False
    box_form: BoxForm | None = None
    settled: Labels = Labels()

    def class_list(self, kind: LabelKind) -> ClassList:
        own = {"tags": self.tag_classes, "mask": self.mask_classes or ClassList()}.get(kind)
        return own or ClassList(names=self.classes, numbered=self.numbered, ids=self.ids, present=self.present)

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Manifest(Frozen):
    """Holds the source as it was typed, and no other place, so that it is the same in every checkout."""

    version: int = 3
    source: str
    note: str | None = None
    listing: Listing


@dataclass(frozen=True)
class Dataset:
    """A listing, and where its images lie. `note` is what a reader of its scores must know.

    It is `aligned` once its labels are in a model's terms. `mask_numbers` then gives the class of each value that its
    masks hold, but for the values that mean "no label".
    """

    source: str
    root: Path
    listing: Listing
    note: str | None = None
    aligned: bool = False
    mask_numbers: Mapping[int, int] | None = None

    @property
    def samples(self) -> tuple[Record, ...]:
        return self.listing.samples

    @property
    def classes(self) -> tuple[str, ...]:
        return self.listing.classes

    @property
    def stand_in(self) -> bool:
        return self.source == PHOTOGRAPHS

    @property
    def holds_arrays(self) -> bool:
        return bool(self.samples) and self.samples[0].is_array

    @property
    def files(self) -> list[Record | Mask]:
        """All that has a `path`."""
        return [*self.samples, *(file for sample in self.samples for file in (sample.mask, sample.target) if file)]

    def __len__(self) -> int:
        return len(self.samples)

    def path(self, sample: Record | Mask) -> Path:
        return self.root / arrays.file_and_row(on_disk(sample.name))[0]

    def read(self, sample: Record) -> Content:
        if sample.is_array:
            return arrays.read(self.path(sample), arrays.file_and_row(sample.name)[1])
        return images.read(self.path(sample))

    def holding(self, samples: Iterable[Record]) -> Self:
        """The same data set with other samples."""
        return replace(self, listing=self.listing.changed(samples=tuple(samples)))

    def read_as(self, keys: Labels) -> Self:
        """The same data set, with the user's keys laid over what it settled itself."""
        return replace(self, listing=self.listing.changed(settled=keys.over(self.listing.settled)))

    def first(self, count: int | None) -> Self:
        return self.holding(self.samples[:count])

    def shuffled(self) -> Self:
        """In a seeded order that depends on each name alone, so that a small sample is part of every larger one."""
        return self.holding(sorted(self.samples, key=shuffle_key))

    def digest(self, labels: bool = True) -> str:
        """One hash of the images' contents and labels, whatever their names, order and folder."""
        lines = sorted(_with_labels(s) if labels else str(s.sha256) for s in self.samples)
        meaning = _meaning(self.listing) if labels else []
        return hashlib.sha256("\n".join([*meaning, *lines]).encode()).hexdigest()

    def save(self, path: Path) -> None:
        manifest = Manifest(source=self.source, note=self.note, listing=self.listing)
        files.write(path, manifest.model_dump_json(exclude_none=True) + "\n")

    @classmethod
    def load(cls, path: Path, base: Path, source: str | None = None) -> Self:
        """Opens a manifest. Give `source` where the images now lie elsewhere, or where its URL had credentials."""
        listed = cls.listed(path)
        return replace(listed, root=root_of(locate(source or listed.source, base)))

    @classmethod
    def listed(cls, path: Path) -> Self:
        """A manifest's names, hashes and labels. The images needn't be here, as after `dvc pull`."""
        manifest = read_json(Manifest, path)
        return cls(manifest.source, path.parent, manifest.listing, manifest.note)


def _meaning(listing: Listing) -> list[str]:
    """What the labels' numbers stand for. A part that came after the first release counts only where it is set."""
    kinds: tuple[LabelKind, ...] = ("tags", "mask")
    names = [listing.class_list(kind).names for kind in kinds if any(sample.has(kind) for sample in listing.samples)]
    settled = listing.settled.model_dump(exclude_defaults=True, exclude={"check"})
    counted = (listing.ids, listing.present) if settled.keys() & {"numbering", "offset"} else ()
    return [*listing.classes, *map(str, filter(None, [*names, settled, *counted]))]


def _with_labels(sample: Record) -> str:
    """The labels that came after the first release are named only where they are there, so that old hashes hold."""
    pictures = (file and file.sha256 for file in (sample.mask, sample.target))
    later = (sample.outlines, sample.keypoints, *pictures, sample.text, sample.tags, sample.listed_size)
    return " ".join(map(str, (sample.sha256, sample.label, sample.boxes, *filter(None, later))))


def shuffle_key(sample: Record) -> float:
    """A random number from 0 to 1 that depends on the sample's name alone."""
    return int.from_bytes(hashlib.sha256(unicodedata.normalize("NFC", sample.name).encode()).digest()) / 2**256
