"""Which input takes the image, and how it is laid out."""

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from octavo.core.errors import OctavoError
from octavo.graph.walk import inputs
from octavo.runtimes.base import is_channels_last
from octavo.runtimes.feeds import ARRAYS_REMEDY


@dataclass(frozen=True)
class ImageInput:
    """None stands for a free axis."""

    name: str
    dtype: ir.DataType
    layout: Literal["nchw", "nhwc"]
    batch: int | None
    channels: int | None
    height: int | None
    width: int | None

    def shape(self, batch: int, size: tuple[int, int]) -> tuple[int, ...]:
        channels = self.channels or 3
        return (batch, channels, *size) if self.layout == "nchw" else (batch, *size, channels)


def sizes(value: ir.Value) -> list[int | None]:
    """Some exporters write a free axis as -1 or 0."""
    return [dim if isinstance(dim, int) and dim > 0 else None for dim in value.shape or ()]


def describe(value: ir.Value) -> ImageInput | None:
    dims, dtype = sizes(value), value.dtype
    if len(dims) != 4 or dtype is None or not (dtype.is_floating_point() or dtype == ir.DataType.UINT8):
        return None
    if is_channels_last(dims):
        return ImageInput(str(value.name), dtype, "nhwc", dims[0], dims[3], dims[1], dims[2])
    return ImageInput(str(value.name), dtype, "nchw", *dims) if dims[1] in (1, 3, None) else None


def find(model: ir.Model) -> ImageInput:
    """The model's one input, which must be an image."""
    values = inputs(model)
    if len(values) == 1 and (image := describe(values[0])):
        return image
    listed = ", ".join(f'"{value.name}" {value.type} {value.shape or "of unknown shape"}' for value in values)
    remedy = ARRAYS_REMEDY
    if len(values) > 1:
        remedy += ' Or "outputs:" can cut off the part that needs the other inputs.'
    elif values and values[0].shape is None:
        remedy += ' Or "shapes:" can give the shape that the file leaves out.'
    raise OctavoError(
        f"images need a model with one input, a batch with 1 or 3 channels; this one has {len(values)} "
        f"input{'s' * (len(values) != 1)}: {listed}. {remedy}"
    )
