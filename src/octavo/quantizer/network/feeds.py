"""The calibration samples, each as one whole input of the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from octavo.core.errors import OctavoError
from octavo.runtimes.base import Feed

FEWEST_TO_HOLD_OUT = 8


@dataclass(frozen=True)
class Feeds:
    """Some of the samples, each read when it is asked for."""

    samples: Sequence[Feed]
    chosen: Sequence[int]

    @classmethod
    def of(cls, samples: Sequence[Feed]) -> Self:
        return cls(samples, range(len(samples)))

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: int) -> Feed:
        return self.samples[self.chosen[index]]

    def __iter__(self) -> Iterator[Feed]:
        return (self.samples[number] for number in self.chosen)

    def describe(self, index: int) -> str:
        number = self.chosen[index]
        names: Sequence[str] = getattr(self.samples, "names", ())
        return f'"{names[number]}"' if names else f"number {number + 1}"

    def only(self, indices: Sequence[int]) -> Self:
        return replace(self, chosen=[self.chosen[index] for index in indices])

    def at_most(self, count: int) -> Self:
        """An evenly spread part."""
        return self if len(self) <= count else self.only([index * len(self) // count for index in range(count)])


def hold_out(count: int) -> tuple[list[int], list[int]]:
    """For `quant.max_error` and `quant.search`: the samples to fit on, and every fourth one to judge by."""
    if count < FEWEST_TO_HOLD_OUT:
        raise OctavoError(
            f"quant.max_error needs at least {FEWEST_TO_HOLD_OUT} calibration images, as it holds a quarter of them "
            f"out; got {count}. Give more images, or raise quant.samples."
        )
    return [index for index in range(count) if index % 4 != 3], list(range(3, count, 4))
