"""The one check that every command makes before it writes where the user asked: nothing of value may be replaced."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from octavo.config.params import FILE
from octavo.config.reading import read_yaml
from octavo.core import signatures
from octavo.core.errors import OctavoError
from octavo.core.root import is_project, nearest_root
from octavo.sources.kinds import named_paths

# Wherever they lie, since a command may be given any store. A store under another name is no file of a `Kind`.
_RESERVED = re.compile(r"mlflow\.db.*|mlartifacts|\.dvc|\.git")
_PROJECT_FILES = (FILE, "dvc.yaml", "dvc.lock", "metrics.json")
_PROJECT_FOLDERS = ("data/built", "models/built", "models/planned", "reports/built")


@dataclass(frozen=True)
class Kind:
    """What an option writes. It replaces only a file with one of the `suffixes`, or whose bytes `start` as its own."""

    option: str
    name: str
    suffixes: tuple[str, ...]
    start: bytes
    may_be_labels: bool = False


MODEL = Kind("-o", "model", (".onnx", ".tflite"), rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]|.{4}TFL3")
REPORT = Kind("--report", "HTML page", (".html", ".htm"), signatures.HTML_PAGE)
PREDICTIONS = Kind("--predictions", "table of predictions", (".csv",), rb"image,", may_be_labels=True)
PLOT = Kind("-o", "plot", (), rb"\x89PNG")
MACHINE = Kind("-o", "machine file", (), rb'\s*\{.*"cpu_class"')
JIT = Kind("--save-jit", "pickle", (".pkl", ".pickle"), rb"\x80[\x04\x05]")


def check_destination(path: Path, kind: Kind, inputs: Sequence[object] = ()) -> None:
    """Refuses the command's `inputs`, the store, the project's files, and any file of another kind, through links too.

    Inputs that are no paths, such as a `DataLoader`, are passed over.
    """
    if path.exists() and not path.is_file():
        raise OctavoError(f'{kind.option}: expected a file to write, but "{path}" is a folder or a device. Name one.')
    given = [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)]
    if _is_used(path, kind, [*map(Path, given), *named_paths(given, Path())]):
        raise OctavoError(
            f'{kind.option}: "{path}" is also used by this command, and would be lost. Choose another name.'
        )
    check_place(path, kind.option)
    remedy = "would be lost. Choose another name, or delete it first."
    for root in _projects(path):
        if _is_used(path, kind, _named_in_params(root)):
            raise OctavoError(f'{kind.option}: "{path}" is used by {root / FILE}, and {remedy}')
    if path.exists() and not _is_of_kind(path, kind):
        raise OctavoError(f'{kind.option}: "{path}" exists and is no {kind.name}, so it {remedy}')


def check_folder(folder: Path, inputs: Sequence[object]) -> None:
    """Refuses a folder for `-o` that is a file, or that lies among the data, where a plot would become an image."""
    if folder.exists() and not folder.is_dir():
        raise OctavoError(f'-o: expected a folder, but "{folder}" is a file. Name a folder.')
    given = [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)]
    for used in filter(os.path.isdir, map(os.path.expanduser, given)):
        if folder.resolve().is_relative_to(Path(used).resolve()):
            raise OctavoError(f'-o: "{folder}" lies in "{used}", which this command reads. Choose another place.')


def check_place(path: Path, option: str) -> None:
    """Refuses a new file or folder in the store, among a project's own files, or where it can't be written."""
    real = Path(os.path.realpath(path))
    parts = real.as_posix().rpartition("/.dvc/tmp/")[2].split("/")  # DVC runs queued experiments in a copy there
    if reserved := next(filter(_RESERVED.fullmatch, (*parts, path.name)), None):
        raise OctavoError(
            f'{option}: "{path}" would write into {reserved}, which MLflow, DVC or git keeps. Choose another place.'
        )
    for root in _projects(path):
        if any(real.is_relative_to(os.path.realpath(root / name)) for name in (*_PROJECT_FILES, *_PROJECT_FOLDERS)):
            raise OctavoError(f'{option}: "{path}" belongs to the pipeline in {root}. Choose another place.')
    folder = path if path.is_dir() else next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OctavoError(f'{option}: can\'t write in "{folder}". Choose another place.')


def _is_used(path: Path, kind: Kind, inputs: Iterable[Path]) -> bool:
    return any(
        os.path.realpath(path) == os.path.realpath(used)
        or (
            path.exists()
            and os.path.exists(used)  # noqa: PTH110 - a URL may be too long for `Path.exists`
            and (path.samefile(used) or (kind.may_be_labels and used.is_dir() and _may_label(path, used)))
        )
        for used in inputs
    )


def _may_label(table: Path, images: Path) -> bool:
    """Whether a table lies where the labels of a folder are looked for: in it, or beside it and naming it."""
    real, folder = table.resolve(), images.resolve()
    if real.is_relative_to(folder) or any(entry.resolve() == real for entry in folder.glob(f"*{table.suffix}")):
        return True
    naming = rb"(?<![\w.-])" + re.escape(os.fsencode(folder.name)) + rb"[/\\]"
    return real.parent == folder.parent and bool(re.search(naming, real.read_bytes()))


def _is_of_kind(path: Path, kind: Kind) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if path.resolve().suffix.lower() in kind.suffixes:
        return True
    with path.open("rb") as file:
        return not (head := file.read(512)) or bool(re.match(kind.start, head, re.DOTALL))


def _projects(path: Path) -> set[Path]:
    """The project that the command runs in, and any that holds the path."""
    holding = filter(is_project, Path(os.path.realpath(path)).parents)
    return {*holding, *filter(None, [nearest_root()])}


def _named_in_params(root: Path) -> Iterator[Path]:
    """The models' files and the data. A params.yaml that can't be read is for the pipeline to report."""
    with suppress(OctavoError):
        params = read_yaml(root / FILE)
        for section in (params.get("models"), params.get("data")):
            for entry in section.values() if isinstance(section, dict) else ():
                yield from named_paths(entry.values() if isinstance(entry, dict) else [entry], root)
