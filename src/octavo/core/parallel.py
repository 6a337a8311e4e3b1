"""Work spread over the cores that this process may use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_WORKERS = 8  # each holds one sample's activations


@cache
def cores() -> int:
    """The cores that this process may use: a container's quota and the affinity mask count, not the host's."""
    import joblib  # type: ignore[import-untyped]

    return int(joblib.cpu_count())


def workers() -> int:
    """Even one core has two, so that one computes while the other waits for a disk or a device."""
    return max(2, min(cores(), MOST_WORKERS))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in the items' order, so that sums of them don't depend on the number of cores.

    The threads run only a few items ahead of the consumer, so memory doesn't grow with their number.
    """
    pool = ThreadPoolExecutor(workers())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers() + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
