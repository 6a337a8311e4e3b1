"""One sample, as a model takes it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from PIL import Image

from octavo.core.arrays import Array
from octavo.datasets.dataset import Dataset, Record
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.labels.masks import MaskFile
from octavo.runtimes.base import Feed


@dataclass(frozen=True)
class Sample:
    """One whole feed, by input name, with the `record` that holds its labels.

    Where it is an image, `picture` is that image upright and at its own size, and `framing` says where it lies in the
    input. `labels` is what an array file holds under that name. `mask` and `target` are the record's files.
    """

    record: Record
    feed: Feed
    picture: Image.Image | None = None
    framing: Framing | None = None
    labels: Array | None = None
    mask: MaskFile | None = None
    target: Path | None = None

    def with_files(self, dataset: Dataset) -> Self:
        """The sample with the paths of its mask and its target, which lie in `dataset`."""
        mask, target = self.record.mask, self.record.target
        return replace(
            self,
            mask=MaskFile(dataset.path(mask), dataset.mask_numbers) if mask else None,
            target=dataset.path(target) if target else None,
        )

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def image_framing(self) -> Framing:
        """The `framing` of a sample that must be an image."""
        assert self.framing, "this sample is no image"
        return self.framing
