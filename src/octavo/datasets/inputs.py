"""A data set in the form that one model takes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, overload

import numpy as np
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.datasets.arrays import LABELS
from octavo.datasets.arrays.feeds import as_feed, listed
from octavo.datasets.dataset import Content, Dataset, Record
from octavo.datasets.images.preprocess import Framing, arrange, normalize, resize
from octavo.datasets.sample import Sample
from octavo.runtimes.base import Feed, Port, is_channels_last
from octavo.runtimes.feeds import ARRAYS_REMEDY

PIXELS_A_JOB = 1 << 16  # tiny images go to a worker several at a time, since handing one over costs more than it does


class Feeder(ABC):
    """Makes one model's samples from what a data set holds. Two that are equal make the same samples."""

    ports: tuple[Port, ...]
    batch: int  # the samples that the model takes in one run

    @abstractmethod
    def sample(self, record: Record, content: Content) -> Sample:
        """`content` is what `Dataset.read` gave."""

    @abstractmethod
    def blank(self) -> Feed | None:
        """A sample's feed with nothing in it, to try the model on. None where only the data can give one."""

    def samples_a_job(self) -> int:
        """How many samples a worker thread should take at once."""
        return self.batch

    def join(self, feeds: Sequence[Feed]) -> Feed:
        """One run's feed. Where the samples don't fill the batch, the last is repeated."""
        if self.batch == 1:
            return feeds[0]
        filled = [*feeds, *[feeds[-1]] * (self.batch - len(feeds))]
        return {name: np.concatenate([feed[name] for feed in filled]) for name in feeds[0]}


@dataclass(frozen=True)
class ArrayInputs(Feeder):
    """Any inputs, fed from arrays. `size` is the input's height and width, where the model takes an image."""

    ports: tuple[Port, ...]
    size: tuple[int, int] | None = None
    batch: int = 1

    def sample(self, record: Record, content: Content) -> Sample:
        assert isinstance(content, dict), "a feeder is chosen for its data"
        framing = Framing(self.size[::-1], (1, 1), (0, 0)) if self.size else None
        feed = as_feed(record.name, content, self.ports)
        return Sample(record, feed, framing=framing, labels=None if LABELS in feed else content.get(LABELS))

    def blank(self) -> None:
        return None


@dataclass(frozen=True)
class ImageInput(Feeder):
    """A model's image input. `batch` is its fixed size, or 1. `raw` means that the graph does its own normalising."""

    ports: tuple[Port, ...]
    batch: int
    channels: int
    channels_last: bool
    raw: bool
    settings: Preprocess

    @classmethod
    def of(cls, ports: Sequence[Port], settings: Preprocess, raw: bool = False) -> Self:
        """Reads NCHW or NHWC from the shape."""
        (port,) = ports
        batch, first, *_, last = port.shape
        channels_last = is_channels_last(port.shape)
        count = last if channels_last else first
        channels = count if isinstance(count, int) else 1 if settings.channels == "gray" else 3
        if channels == 1:
            if np.size(settings.mean) > 1 or np.size(settings.std) > 1:
                raise OctavoError("preprocess: the model takes one channel. Give one number for mean, and one for std.")
            settings = settings.model_copy(update={"channels": "gray"})
        return cls((port,), batch if isinstance(batch, int) else 1, channels, channels_last, raw, settings)

    def sample(self, record: Record, content: Content) -> Sample:
        assert isinstance(content, Image.Image), "a feeder is chosen for its data"
        resized, framing = resize(content, self.settings)
        return Sample(record, {self.ports[0].name: self.tensor([resized])}, content, framing)

    def blank(self) -> Feed:
        assert self.settings.size, "a resolved spec has its size"
        return {self.ports[0].name: self.tensor([np.full((*self.settings.size, 3), self.settings.pad, np.uint8)])}

    def samples_a_job(self) -> int:
        assert self.settings.size, "a resolved spec has its size"
        return max(self.batch, min(16, PIXELS_A_JOB // (self.settings.size[0] * self.settings.size[1])))

    def tensor(self, pixels: Sequence[Array]) -> Array:
        """Resized RGB images as the model's input."""
        values, dtype = np.stack(pixels), self.ports[0].dtype
        if dtype != np.uint8:
            values = normalize(values, self.settings)
        else:
            values = values if values.dtype == np.uint8 else values.round().clip(0, 255).astype(np.uint8)
            values = values if self.raw else arrange(values, self.settings)
        values = np.broadcast_to(values, (*values.shape[:-1], self.channels))
        return np.array(values if self.channels_last else values.transpose(0, 3, 1, 2), dtype, order="C")


def feeder_for(ports: Sequence[Port], settings: Preprocess, raw: bool = False, arrays: bool = False) -> Feeder:
    """The one place that chooses how a model with these inputs is fed: from `arrays`, or else from images."""
    if arrays:
        return ArrayInputs(tuple(ports), settings.size)
    if len(ports) != 1 or len(ports[0].shape) != 4 or settings.size is None:
        raise OctavoError(f"the model takes {listed(ports)}, which images can't feed. {ARRAYS_REMEDY}")
    return ImageInput.of(ports, settings, raw)


@dataclass(frozen=True)
class Inputs(Sequence[Feed]):
    """A data set as a model's whole feeds, by input name. Each is read when it is asked for."""

    dataset: Dataset
    feeder: Feeder

    def __len__(self) -> int:
        return len(self.dataset)

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> "Inputs": ...
    def __getitem__(self, index: int | slice) -> "Feed | Inputs":
        if isinstance(index, slice):
            return Inputs(self.dataset.holding(self.dataset.samples[index]), self.feeder)
        record = self.dataset.samples[index]
        return self.feeder.join([self.feeder.sample(record, self.dataset.read(record)).feed])

    @property
    def names(self) -> list[str]:
        return [sample.name for sample in self.dataset.samples]
