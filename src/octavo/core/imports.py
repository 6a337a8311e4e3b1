"""Functions of the user's own, named as `package.module:function` or `file.py:function`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from octavo.core.errors import OctavoError, did_you_mean


def load_function(reference: str, base: Path, key: str) -> Callable[..., Any]:
    """Imports what the setting `key` names. Files, and modules that aren't installed, are looked for in `base`."""
    place, _, name = reference.rpartition(":")
    if place.endswith(".py") and not (base / place).is_file():
        raise OctavoError(f"{key}: no file {base / place}. Check the path: it starts at the file that names it.")
    try:
        module = _import(place, base)
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(f'{key}: could not import "{place}": {type(error).__name__}: {error}.') from error
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        known = (name for name, value in vars(module).items() if callable(value))
        raise OctavoError(f'{key}: "{place}" has no function "{name}"{did_you_mean(name, known)}')
    return function


def _import(place: str, base: Path) -> ModuleType:
    file = (base / place).resolve()
    folder = str(file.parent if place.endswith(".py") else base.resolve())
    if folder not in sys.path:
        sys.path.append(folder)  # it stays, since the function may import its neighbours when it is called
    if not place.endswith(".py"):
        importlib.invalidate_caches()
        return importlib.import_module(place)
    spec = importlib.util.spec_from_file_location(f"_octavo_user_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
