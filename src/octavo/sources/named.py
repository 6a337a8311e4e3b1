"""The files and folders on this machine that some settings name."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from octavo.sources.kinds import kind


def named_paths(settings: Iterable[object], base: Path) -> list[Path]:
    """Those that exist, each named by a path, a `file://` URL, `file.py:function` or `module:function`."""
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
