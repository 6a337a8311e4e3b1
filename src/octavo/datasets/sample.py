"""One sample, as a model takes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from octavo.datasets.dataset import Record
from octavo.datasets.images.preprocess import Framing
from octavo.runtimes.base import Feed


@dataclass(frozen=True)
class Sample:
    """One whole feed, by input name, with the `record` that holds its labels.

    Where it is an image, `picture` is that image upright and at its own size, and `framing` says where it lies in the
    input. `labels` is what an array file holds under that name, and `mask` is the file of the record's mask.
    """

    record: Record
    feed: Feed
    picture: Image.Image | None = None
    framing: Framing | None = None
    labels: NDArray[Any] | None = None
    mask: Path | None = None

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def image_framing(self) -> Framing:
        """For the tasks whose answers are places in an image."""
        assert self.framing, "this sample is no image"
        return self.framing
