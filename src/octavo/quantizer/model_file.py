"""A model's file of any kind. Jobs, stages and the registry pass this, and don't assume ONNX."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from octavo import runtimes, targets
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.runtimes.base import Port

if TYPE_CHECKING:
    from octavo.graph.metadata import Metadata


@dataclass(frozen=True)
class ModelFile:
    """The suffix of its `path` says which kind it is."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return targets.for_file(self.path).suffix

    @property
    def is_onnx(self) -> bool:
        return targets.for_file(self.path).is_onnx

    @property
    def sha256(self) -> str:
        return files.sha256(self.path)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def metadata(self) -> "Metadata | None":
        """None where Octavo did not write the file."""
        from octavo.graph import metadata

        if self.is_onnx:
            return metadata.read(self.path)
        from octavo.quantizer.backends import backend_of  # takes a second, which most stages can spare

        return backend_of(targets.for_file(self.path)).read(self.path.read_bytes(), str(self.path))

    @property
    def target(self) -> targets.Target:
        """What it was made for. A file without a recipe has the usual target of its kind."""
        recipe = self.metadata and self.metadata.recipe
        return targets.target_of(recipe) if recipe else targets.for_file(self.path)

    def ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        """Its inputs and its outputs."""
        with runtimes.load(self.path, threads=1) as runner:
            return runner.inputs, runner.outputs


def check_suffix(out: Path, suffix: str) -> None:
    """Refuses a name under which the file would be taken for another kind."""
    if ModelFile(out).suffix != suffix:
        raise OctavoError(f'-o: this is a {suffix} file, but its name is "{out}". Use "{out.with_suffix(suffix)}".')
