"""Makes a search's files small enough for `gate.max_file_kb`, with as few narrow weights as that takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from octavo.quantizer.planning.plan import PlanOptions
from octavo.quantizer.result import Quantized

MOST_BUILDS = 4


@dataclass
class SizeLimit:
    """`size_of` gives the bytes of a finished file, with its ends and its metadata."""

    most_bytes: float
    size_of: Callable[[Quantized], int]
    overhead: float = 0  # what a file takes beside its weights, as the files so far have shown

    def build(self, make: Callable[[PlanOptions], Quantized], options: PlanOptions) -> tuple[Quantized, int]:
        """A file within the limit and its size, or else the smallest that there is."""
        for _ in range(MOST_BUILDS):
            room = self.most_bytes - self.overhead
            size = self.size_of(result := make(replace(options, most_weight_bytes=room)))
            if size <= self.most_bytes or not 0 < result.weight_bytes <= room:
                break
            # Each narrow layer brings a node more, so the next file needs a little to spare.
            self.overhead = 1.02 * (size - result.weight_bytes)
        return result, size
