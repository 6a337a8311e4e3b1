"""The user's own files that the workers' stages read: a decoder, a metric and a machine file, wherever they lie."""

from pathlib import Path

from octavo.config.spec import Spec
from octavo.pipeline import code_hashes

_MACHINE = "sent-machine.json"


def to_send(spec: Spec, root: Path) -> dict[str, Path]:
    """By their names in a worker's folder. A `module:function` from outside the project must be installed there."""
    found = {_MACHINE: root / spec.quant.machine} if spec.quant.machine else {}
    for key, (place, function) in _code(spec).items():
        paths, folders = code_hashes.users_files(f"{place}:{function}", (root,))
        if place.endswith(".py"):
            found |= {f"sent-{key}/{path.relative_to(folders[0]).as_posix()}": path for path in paths}
        else:
            own = (path for path in map(Path.resolve, paths) if path.is_relative_to(root.resolve()))
            found |= {path.relative_to(root.resolve()).as_posix(): path for path in own}
    return found


def as_sent(spec: Spec, folder: Path) -> Spec:
    """The spec with the paths that those files have in the worker's `folder`."""
    quant = spec.quant.model_copy(update={"machine": spec.quant.machine and str(folder / _MACHINE)})
    moved = {
        key: f"{folder / f'sent-{key}' / Path(place).name}:{function}"
        for key, (place, function) in _code(spec).items()
        if place.endswith(".py")
    }
    return spec.model_copy(update={"quant": quant, **moved})


def _code(spec: Spec) -> dict[str, tuple[str, str]]:
    """The file or module, and the function, of each key that names the user's code."""
    parts = {key: (value or "").rpartition(":") for key, value in spec.model_dump(include={"decode", "metric"}).items()}
    return {key: (place, function) for key, (place, _, function) in parts.items() if place}
