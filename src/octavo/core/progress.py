"""Progress on stderr. Notices go through `logging`, under the "octavo" logger."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yields the items under a bar; where stderr is no terminal, the bar is one line at the end."""
    from rich import markup, progress
    from rich.console import Console

    yield from progress.track(items, markup.escape(description), total, console=Console(stderr=True))
