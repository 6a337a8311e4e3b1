"""Checks, before any long work, that a file can be written where the user asked."""

import os
from collections.abc import Iterable
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.models.resolve import Resolved


def own_files(model: Resolved) -> list[Path]:
    """The files that a model's spec names, where they are files."""
    spec = model.spec
    return [model.base / Path(name).expanduser() for name in (spec.source, spec.weights, spec.data) if name]


def check_destination(path: Path, option: str, inputs: Iterable[object] = ()) -> None:
    """Refuses a folder, a place that can't be written, and any of the command's own `inputs`."""
    if path.exists() and not path.is_file():
        raise OctavoError(f'{option}: expected a file to write, but "{path}" is a folder or a device. Name a file.')
    if any(path.resolve() == Path(given).expanduser().resolve() for given in inputs if isinstance(given, str | Path)):
        raise OctavoError(f'{option}: "{path}" is also used by this command, and would be lost. Choose another name.')
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OctavoError(f'{option}: can\'t write in "{folder}". Choose another place.')
