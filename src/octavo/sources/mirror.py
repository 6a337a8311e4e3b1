"""`OCTAVO_MIRROR`: a folder or base URL that replaces, by file name, the hosts that Octavo itself chose."""

import os
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from octavo.sources.catalog import CATALOG
from octavo.sources.secrets import filled_in
from octavo.sources.urls import file_name

CIFAR10 = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
IMAGENETTE = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz"
_TORCHVISION = "https://download.pytorch.org/models/"


def is_default(url: str) -> bool:
    """Whether Octavo chose this URL, and not the user."""
    return url in (CIFAR10, IMAGENETTE, *(entry.url for entry in CATALOG.values())) or url.startswith(_TORCHVISION)


def locate(url: str) -> str | Path:
    """Where the file at `url` is really read from: a URL with its variables filled in, or a path on this machine."""
    if is_default(url) and (mirror := os.environ.get("OCTAVO_MIRROR")):
        if "://" not in mirror:
            return Path(mirror).expanduser().absolute() / file_name(url)
        base, mark, query = mirror.partition("?")
        url = f"{base.rstrip('/')}/{file_name(url)}{mark}{query}"
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file://") else filled_in(url)
