"""Progress on stderr. Notices go through `logging`, under the "octavo" logger."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_hushed = ContextVar("hushed", default=False)


@contextmanager
def hushed() -> Iterator[None]:
    """For work that is one item under a larger bar: it shows no bars of its own."""
    token = _hushed.set(True)
    try:
        yield
    finally:
        _hushed.reset(token)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yields the items under a bar; where stderr is no terminal, the bar is one line at the end."""
    if _hushed.get():
        yield from items
        return
    from rich import markup, progress
    from rich.console import Console

    yield from progress.track(items, markup.escape(description), total, console=Console(stderr=True))
