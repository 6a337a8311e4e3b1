"""The user's cache: downloads, unpacked archives and derived models. All of it may be deleted at any time."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_dir() -> Path:
    return Path(os.environ.get("OCTAVO_CACHE") or user_cache_path("octavo")).expanduser().absolute()
