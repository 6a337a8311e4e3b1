"""What calibration learns of each tensor, in a size that does not depend on the number of images."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from octavo.core.files import atomic
from octavo.core.formats import check_version
from octavo.graph.exact.channels import in_layout
from octavo.graph.exact.edit import Array

SHIFT = 18  # leaves a float32 its sign, its exponent and five more bits
BINS = 1 << (32 - SHIFT)


def histogram(x: Array) -> Array:
    """Counts by the top bits of each float32: bins at most 3% wide at any magnitude, so no range is needed first."""
    return np.bincount(np.ascontiguousarray(x, np.float32).reshape(-1).view(np.uint32) >> SHIFT, minlength=BINS)


def occupied(counts: Array) -> tuple[Array, Array]:
    """A histogram's values, ascending, and their counts."""
    bins = np.flatnonzero(counts)
    values = ((bins.astype(np.uint32) << SHIFT) | (1 << SHIFT - 1)).view(np.float32).astype(np.float64)
    values[bins % (BINS // 2) == 0] = 0
    order = np.argsort(values, kind="stable")
    return values[order], counts[bins][order]


@dataclass(frozen=True)
class TensorStatistics:
    """`low`, `high`, `variance` and `gain` have one number a channel; `values` and `counts` are the histogram.

    `gain` is the error at the model's outputs that noise of variance 1 in that channel causes.
    """

    low: Array
    high: Array
    variance: Array
    gain: Array
    values: Array
    counts: Array

    def padded(self, layout: Array) -> Self:
        by_channel = ("low", "high", "variance", "gain")
        return replace(self, **{key: in_layout(getattr(self, key), layout) for key in by_channel})

    def only(self, channels: Array) -> Self:
        """Of some channels. The histogram is that of all, as far as these reach."""
        chosen = self.padded(channels)
        low, high = chosen.low.min(), chosen.high.max()
        inside = (self.values > low) & (self.values < high)
        counts = np.ceil(self.counts[inside] * (len(channels) / len(self.low)))
        return replace(chosen, values=np.r_[low, self.values[inside], high], counts=np.r_[1, counts, 1])


@dataclass(frozen=True)
class Statistics:
    """The hand-off from calibrating to quantizing. Our engine fills `tensors`, and the stock one `ranges`."""

    tensors: Mapping[str, TensorStatistics] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            f"{index}.{key.name}": getattr(tensor, key.name)
            for index, tensor in enumerate(self.tensors.values())
            for key in fields(tensor)
        }
        contents = json.dumps({"version": 1, "tensors": list(self.tensors), "ranges": dict(self.ranges)})
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, contents=np.array(contents), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            contents = json.loads(arrays["contents"].item())
            check_version(str(path), contents.get("version"))
            tensors = {
                name: TensorStatistics(*(arrays[f"{index}.{key.name}"] for key in fields(TensorStatistics)))
                for index, name in enumerate(contents["tensors"])
            }
        return cls(tensors, {name: (low, high) for name, (low, high) in contents["ranges"].items()})
