"""A data set in the form that one model takes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets.dataset import Dataset, Record
from octavo.datasets.preprocess import arrange, normalize, resize
from octavo.datasets.sample import Sample
from octavo.runtimes import Feed, Port
from octavo.runtimes.base import is_channels_last

PIXELS_A_JOB = 1 << 16  # tiny images go to a worker several at a time, since handing one over costs more than it does


class Feeder(ABC):
    """Makes one model's samples from what a data set holds. Two that are equal make the same samples."""

    batch: int  # the samples that the model takes in one run

    @abstractmethod
    def sample(self, record: Record, content: Any) -> Sample:
        """`content` is what `Dataset.read` gave."""

    @abstractmethod
    def blank(self) -> Feed:
        """A sample's feed with nothing in it, to try the model on."""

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
class ImageInput(Feeder):
    """A model's image input. `batch` is its fixed size, or 1. `raw` means that the graph does its own normalising."""

    name: str
    dtype: np.dtype[Any]
    batch: int
    channels: int
    channels_last: bool
    raw: bool
    settings: Preprocess

    @classmethod
    def of(cls, ports: Sequence[Port], settings: Preprocess, raw: bool = False) -> Self:
        """Reads NCHW or NHWC from the shape."""
        if len(ports) != 1 or len(ports[0].shape) != 4:
            found = ", ".join(f"{port.name} {list(port.shape)}" for port in ports)
            raise OctavoError(f'expected one image input with four axes, received {found}. "octavo bench" takes any.')
        port = ports[0]
        batch, first, *_, last = port.shape
        channels_last = is_channels_last(port.shape)
        count = last if channels_last else first
        channels = count if isinstance(count, int) else 1 if settings.channels == "gray" else 3
        if channels == 1:
            if np.size(settings.mean) > 1 or np.size(settings.std) > 1:
                raise OctavoError("preprocess: the model takes one channel. Give one number for mean, and one for std.")
            settings = settings.model_copy(update={"channels": "gray"})
        return cls(
            port.name, port.dtype, batch if isinstance(batch, int) else 1, channels, channels_last, raw, settings
        )

    def sample(self, record: Record, content: Image.Image) -> Sample:
        resized, framing = resize(content, self.settings)
        return Sample(record, {self.name: self.tensor([resized])}, content, framing)

    def blank(self) -> Feed:
        assert self.settings.size, "a resolved spec has its size"
        return {self.name: self.tensor([np.full((*self.settings.size, 3), self.settings.pad, np.uint8)])}

    def samples_a_job(self) -> int:
        assert self.settings.size, "a resolved spec has its size"
        return max(self.batch, min(16, PIXELS_A_JOB // (self.settings.size[0] * self.settings.size[1])))

    def tensor(self, pixels: Sequence[NDArray[np.uint8]]) -> NDArray[Any]:
        """Resized RGB images as the model's input."""
        batch = np.stack(pixels)
        values: NDArray[Any] = batch
        if not self.raw:
            values = arrange(batch, self.settings) if self.dtype == np.uint8 else normalize(batch, self.settings)
        values = np.broadcast_to(values, (*values.shape[:-1], self.channels))
        return np.array(values if self.channels_last else values.transpose(0, 3, 1, 2), self.dtype, order="C")


def feeder_for(ports: Sequence[Port], settings: Preprocess, raw: bool = False) -> Feeder:
    """The one place that chooses how a model with these inputs is fed."""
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


def pixels(dataset: Dataset, settings: Preprocess) -> NDArray[np.uint8]:
    """Every image, resized, as RGB [count, height, width, 3]. It is all in memory, so it suits small images."""
    samples = track(dataset.samples, "Reading images")
    return np.stack([resize(dataset.read(sample), settings)[0] for sample in samples])
