"""Calibration images as a model's inputs, and work on them spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import onnx_ir as ir

from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed
from octavo.runtimes.machine import cores

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 8  # each holds one image's activations


@dataclass(frozen=True)
class Feeds:
    """The chosen images, read on demand."""

    images: Sequence[Array]
    chosen: Sequence[int]
    name: str

    @classmethod
    def of(cls, model: ir.Model, images: Sequence[Array]) -> Self:
        return cls(images, range(len(images)), str(model.graph.inputs[0].name))

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: int) -> Feed:
        return {self.name: self.images[self.chosen[index]]}

    def describe(self, index: int) -> str:
        number = self.chosen[index]
        names: Sequence[str] = getattr(self.images, "names", ())
        return f'"{names[number]}"' if names else f"number {number + 1}"

    def at_most(self, count: int) -> Self:
        """An evenly spread part."""
        total = len(self.chosen)
        return self if total <= count else replace(self, chosen=[self.chosen[i * total // count] for i in range(count)])


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in order, so that sums don't depend on the number of cores; few are held at once."""
    workers = min(cores(), MOST_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
