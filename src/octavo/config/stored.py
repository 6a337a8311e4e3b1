"""Versioned JSON files."""

from pathlib import Path
from typing import Self

from octavo.config.reading import read_json
from octavo.config.spec import Frozen
from octavo.core import files


class Stored(Frozen):
    """What one stage hands to another as JSON."""

    version: int = 1

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def save(self, path: Path) -> None:
        files.write(path, self.text())

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_json(cls, path)
