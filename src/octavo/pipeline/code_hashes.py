"""Hashes of the code that a stage runs, so that a change to it reruns what it affects and no more."""

import ast
import hashlib
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
RESOURCES = (".html", ".css", ".j2", ".txt", ".md")
Roots = tuple[Path, ...]


def own(module: str) -> str:
    """Covers one of Octavo's modules and all of Octavo that it can import, lazily or not."""
    return _digest(own_files(module), (PACKAGE.parent,))


def own_files(module: str) -> set[Path]:
    # The package's own `__init__` wraps every job for other programs, and no stage calls it.
    modules = _reach(_files(module, (PACKAGE.parent,)), (PACKAGE.parent,), PACKAGE.name, PACKAGE / "__init__.py")
    folders = {path.parent for path in modules}
    return modules | {path for folder in folders for path in _resources(folder)}


def users(reference: str, folders: Roots) -> str:
    """Covers a `file.py:function` or `package.module:function`, and the neighbours that it imports."""
    return _digest(*users_files(reference, folders))


def users_files(reference: str, folders: Roots) -> tuple[set[Path], Roots]:
    """The files that `users` covers, and the folders that they are imported from."""
    place = reference.rpartition(":")[0]
    if place.endswith(".py"):
        found = [folder / place for folder in folders if (folder / place).is_file()][:1]
        roots = tuple(path.parent for path in found)
        return _reach(iter(found), roots), roots
    top = place.partition(".")[0]
    if top == PACKAGE.name:
        return own_files(place), (PACKAGE.parent,)
    if (spec := find_spec(top)) and spec.origin and spec.has_location:
        home = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
        if home.is_relative_to(sysconfig.get_path("purelib")):
            return set(_files(place, (home,))), (home,)  # a library, whose imports would take seconds to follow
        folders = (home, *folders)
    return _reach(_files(place, folders), folders), folders


def _digest(paths: set[Path], roots: Roots) -> str:
    """The same in every checkout."""
    named = {
        min((p.relative_to(root).as_posix() for root in roots if p.is_relative_to(root)), key=len): p for p in paths
    }
    total = hashlib.sha256()
    for name in sorted(named):
        total.update(name.encode() + b"\0" + named[name].read_bytes() + b"\0")
    return total.hexdigest()


def _reach(start: Iterator[Path], roots: Roots, within: str = "", but: Path | None = None) -> set[Path]:
    found: set[Path] = set()
    waiting = list(start)
    while waiting:
        path = waiting.pop()
        if path not in found and path != but:
            found.add(path)
            waiting += _imported(path, roots, within)
    return found


@cache
def _imported(path: Path, roots: Roots, within: str) -> tuple[Path, ...]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return ()  # The stage that imports it says what is wrong.
    names: list[str] = []
    relatives: list[Path] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = [".".join(filter(None, [node.module, alias.name])) for alias in node.names]
            if node.level:
                relatives += (file for member in members for file in _files(member, (path.parents[node.level - 1],)))
            else:
                names += members
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            names.append(node.value.partition(":")[0])  # A registry, or a worker process, names its module in a string.
    absolute = (file for name in names if not within or name.startswith(f"{within}.") for file in _files(name, roots))
    return (*absolute, *(file for file in relatives if any(map(file.is_relative_to, roots))))


def _files(dotted: str, roots: Roots) -> Iterator[Path]:
    """The files that importing `dotted` runs, each from the first root that has it."""
    parts = dotted.removesuffix(".*").split(".")
    if not all(part.isidentifier() for part in parts):
        return
    for depth in range(1, len(parts) + 1):
        stems = (root.joinpath(*parts[:depth]) for root in roots)
        choices = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
        if file := next(filter(Path.is_file, choices), None):
            yield file


@cache
def _resources(folder: Path) -> tuple[Path, ...]:
    return tuple(path for path in folder.rglob("*") if path.suffix in RESOURCES)
