"""A set of images with their labels, and its manifest."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from PIL import Image

from octavo.config.reading import read_json
from octavo.config.spec import Frozen
from octavo.core import files
from octavo.datasets import arrays, images
from octavo.datasets.builtin import PHOTOGRAPHS
from octavo.datasets.files import on_disk
from octavo.datasets.locate import locate, root_of

Split = Literal["train", "val", "test"]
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
    """A picture of class numbers, named as its image is."""

    name: str
    sha256: str | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """What a data set lists of one sample: its file and its labels. Reading it for a model gives a `Sample`.

    `name` starts at the data set's root. `boxes` is None without labels, and empty where there are no objects.
    `outlines` and `keypoints`, where the data has any, hold one entry for each box.
    """

    name: str
    label: int | None = None
    boxes: tuple[Box, ...] | None = None
    split: Split | None = None
    sha256: str | None = None
    outlines: tuple[Outline | None, ...] | None = None
    keypoints: tuple[Keypoints | None, ...] | None = None
    mask: Mask | None = None

    @property
    def labelled(self) -> bool:
        return self.label is not None or self.boxes is not None or self.mask is not None

    @property
    def is_array(self) -> bool:
        return arrays.is_array_file(arrays.file_and_row(self.name)[0])


class Listing(Frozen):
    """What a layout holds. Labels index `classes`, which is empty where the data gives bare numbers.

    `numbered` says that the data states each class's number, where otherwise the names were merely sorted.
    `fault` says why labels that seem to be there could not be read: that matters only to a task that needs them.
    """

    samples: tuple[Record, ...]
    classes: tuple[str, ...] = ()
    numbered: bool = False
    fault: str | None = None


class Manifest(Frozen):
    """Holds the source as it was typed, and no other place, so that it is the same in every checkout."""

    version: int = 2
    source: str
    note: str | None = None
    listing: Listing


@dataclass(frozen=True)
class Dataset:
    """A listing, and where its images lie. `note` is what a reader of its scores must know."""

    source: str
    root: Path
    listing: Listing
    note: str | None = None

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
        return [*self.samples, *(sample.mask for sample in self.samples if sample.mask)]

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
        return replace(self, listing=self.listing.model_copy(update={"samples": tuple(samples)}))

    def first(self, count: int | None) -> Self:
        return self.holding(self.samples[:count])

    def shuffled(self) -> Self:
        """In a seeded order that depends on each name alone, so that a small sample is part of every larger one."""
        return self.holding(sorted(self.samples, key=lot))

    def digest(self, labels: bool = True) -> str:
        """One hash of the images' contents and labels, whatever their names, order and folder."""
        lines = sorted(_with_labels(s) if labels else str(s.sha256) for s in self.samples)
        return hashlib.sha256("\n".join([*(self.classes if labels else ()), *lines]).encode()).hexdigest()

    def save(self, path: Path) -> None:
        manifest = Manifest(source=self.source, note=self.note, listing=self.listing)
        files.write(path, manifest.model_dump_json(exclude_none=True) + "\n")

    @classmethod
    def load(cls, path: Path, base: Path, source: str | None = None) -> Self:
        """Opens a manifest. Give `source` where the images now lie elsewhere, or where its URL had credentials."""
        manifest = read_json(Manifest, path)
        return cls(manifest.source, root_of(locate(source or manifest.source, base)), manifest.listing, manifest.note)


def _with_labels(sample: Record) -> str:
    """The labels that came after the first release are named only where they are there, so that old hashes hold."""
    later = (sample.outlines, sample.keypoints, sample.mask and sample.mask.sha256)
    return " ".join(map(str, (sample.sha256, sample.label, sample.boxes, *filter(None, later))))


def lot(sample: Record) -> float:
    """A random number from 0 to 1 that depends on the sample's name alone."""
    return int.from_bytes(hashlib.sha256(unicodedata.normalize("NFC", sample.name).encode()).digest()) / 2**256
