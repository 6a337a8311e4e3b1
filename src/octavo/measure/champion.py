"""What is measured of a champion's file beside a new one. A job measures it, and the registry judges it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from octavo.core.errors import OctavoError
from octavo.measure.timing import Timing
from octavo.metrics.statistics import Estimate


class Incomparable(OctavoError):
    """The champion's file can't be held against the new one. The message goes on from "version 1"."""


@dataclass(frozen=True)
class Scored:
    """The champion's scores on the new file's images.

    `difference` is the new file's score less the champion's, paired over images, where labels gave them. `fitted` says
    that the champion was calibrated on those very images. `source_sha256` is that of its float model.
    """

    metrics: dict[str, Estimate]
    difference: Estimate | None
    fitted: bool = False
    source_sha256: str | None = None


@dataclass(frozen=True)
class Timed:
    """The champion's timing, and how many times faster the new file was in the same rounds."""

    timing: Timing
    speedup: Estimate


class Remeasurer(Protocol):
    """Measures a champion's file as the new one was measured. Both methods may raise `Incomparable`."""

    def score(self, file: Path, float_sha256: str) -> Scored: ...

    def time(self, file: Path) -> Timed: ...
