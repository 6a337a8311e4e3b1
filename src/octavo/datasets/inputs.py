"""Images in the form that one model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from octavo.config.spec import Preprocess
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets import images
from octavo.datasets.dataset import Dataset
from octavo.datasets.preprocess import arrange, normalize, resize
from octavo.runtimes import Port
from octavo.runtimes.base import is_channels_last


@dataclass(frozen=True)
class ImageInput:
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

    def tensor(self, pixels: Sequence[NDArray[np.uint8]]) -> NDArray[Any]:
        """One batch from resized RGB images. A short one is filled up with copies of its last image."""
        batch = np.stack([*pixels, *[pixels[-1]] * (self.batch - len(pixels))])
        values: NDArray[Any] = batch
        if not self.raw:
            values = arrange(batch, self.settings) if self.dtype == np.uint8 else normalize(batch, self.settings)
        values = np.broadcast_to(values, (*values.shape[:-1], self.channels))
        return np.array(values if self.channels_last else values.transpose(0, 3, 1, 2), self.dtype, order="C")


@dataclass(frozen=True)
class Inputs(Sequence[NDArray[Any]]):
    """A data set's images as a model's inputs, each read when it is asked for."""

    dataset: Dataset
    port: ImageInput

    def __len__(self) -> int:
        return len(self.dataset)

    @overload
    def __getitem__(self, index: int) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Inputs": ...
    def __getitem__(self, index: int | slice) -> "NDArray[Any] | Inputs":
        if isinstance(index, slice):
            return Inputs(self.dataset.holding(self.dataset.samples[index]), self.port)
        image = images.read(self.dataset.path(self.dataset.samples[index]))
        return self.port.tensor([resize(image, self.port.settings)[0]])

    @property
    def names(self) -> list[str]:
        return [sample.name for sample in self.dataset.samples]


def pixels(dataset: Dataset, settings: Preprocess) -> NDArray[np.uint8]:
    """Every image, resized, as RGB [count, height, width, 3]. It is all in memory, so it suits small images."""
    samples = track(dataset.samples, "Reading images")
    return np.stack([resize(images.read(dataset.path(sample)), settings)[0] for sample in samples])
