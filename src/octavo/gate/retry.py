"""Lines that the user can paste to run the same thing again."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from octavo.sources.urls import redact, scrub

Word = str | os.PathLike[str]


class Retry(ABC):
    """How the user would run the same thing again: by the pipeline, by a command, or from Python."""

    host: str | None  # that it was timed on

    @abstractmethod
    def line(self, overrides: Sequence[str], host: str | None = None) -> str:
        """The same run with these keys of the spec set, and timed on that host."""

    @abstractmethod
    def inspection(self) -> str:
        """A line that shows how the float model is read."""


def without_secrets(word: Word) -> str:
    """Removes the credentials of a word that is a URL, or that holds some."""
    return scrub(redact(os.fspath(word)))


def shell_line(words: Iterable[Word]) -> str:
    """Secrets go before the words are quoted. Afterwards, a closing quote would go with a URL's query."""
    return shlex.join(map(without_secrets, words))
