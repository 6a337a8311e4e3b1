"""Hashes of a factory, decoder or metric of the user's own, with the modules that it imports."""

import ast
import hashlib
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

Roots = tuple[Path, ...]


def users(reference: str, folders: Roots) -> str:
    """Covers a `file.py:function` or `package.module:function`, and the neighbours that it imports."""
    return digest(*users_files(reference, folders))


def users_files(reference: str, folders: Roots) -> tuple[set[Path], Roots]:
    """The files that `users` covers, and the folders that they are imported from."""
    place = reference.rpartition(":")[0]
    if place.endswith(".py"):
        found = [folder / place for folder in folders if (folder / place).is_file()][:1]
        roots = tuple(path.parent for path in found)
        return _reach(iter(found), roots), roots
    top = place.partition(".")[0]
    if (spec := find_spec(top)) and spec.origin and spec.has_location:
        home = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
        if top == "octavo" or home.is_relative_to(sysconfig.get_path("purelib")):
            # Of a library, only the module itself counts: its imports would take seconds to follow.
            return set(list(_files(place, (home,)))[-1:]), (home,)
        folders = (home, *folders)
    return _reach(_files(place, folders), folders), folders


def digest(paths: set[Path], roots: Roots) -> str:
    """The same in every checkout."""
    named = {
        min((p.relative_to(root).as_posix() for root in roots if p.is_relative_to(root)), key=len): p for p in paths
    }
    total = hashlib.sha256()
    for name in sorted(named):
        total.update(name.encode() + b"\0" + named[name].read_bytes() + b"\0")
    return total.hexdigest()


def _reach(start: Iterator[Path], roots: Roots) -> set[Path]:
    found: set[Path] = set()
    waiting = list(start)
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += _imported(path, roots)
    return found


@cache
def _imported(path: Path, roots: Roots) -> tuple[Path, ...]:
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
            names.append(node.value.partition(":")[0])  # A registry may name its modules in strings.
    absolute = (file for name in names for file in _files(name, roots))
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
