"""What a `source` is, from its spelling alone."""

import re
from pathlib import Path
from typing import Literal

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
