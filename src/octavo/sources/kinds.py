"""What a `source` is, by its spelling, and which files on this machine it names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from octavo.sources.catalog import CATALOG

Kind = Literal["file", "url", "hub", "catalog", "torchvision", "factory", "registry"]

_SPELLINGS: dict[Kind, str] = {
    "hub": r"(?i)hf://",
    "registry": r"models:/",
    "url": r"[A-Za-z][\w+.-]+://",
    "torchvision": r"torchvision:",
    "factory": r"(.+\.py|[^\W\d][\w.]+):[^\W\d][\w.]*$",
}


def kind(source: str, base: Path | None = None) -> Kind:
    """With `base`, a file that is there wins over a catalog name or a factory spelt the same."""
    spelt: list[Kind] = [name for name, pattern in _SPELLINGS.items() if re.match(pattern, source)]
    found: Kind = "catalog" if source in CATALOG else spelt[0] if spelt else "file"
    return "file" if base and found in ("catalog", "factory") and (base / source).is_file() else found


def named_paths(settings: Iterable[object], base: Path) -> list[Path]:
    """The existing files and folders named by a path, a `file://` URL, `file.py:function` or `module:function`."""
    names: list[str] = []
    for text in (setting for setting in settings if isinstance(setting, str) and setting):
        names += [text, text.replace("\\", "/")]
        if text.startswith("file://"):
            names.append(url2pathname(urlsplit(text).path))
        elif kind(text) == "factory":
            place = text.rpartition(":")[0]
            names.append(place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
    # `os.path` takes any text, where `Path` raises for a long one or an unknown user.
    paths = (base / os.path.expanduser(name) for name in dict.fromkeys(names))  # noqa: PTH111
    return [path for path in paths if os.path.exists(path)]  # noqa: PTH110
