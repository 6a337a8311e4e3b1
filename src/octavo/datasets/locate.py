"""From a data source to a folder or file on this machine."""

from pathlib import Path

from octavo.core.errors import OctavoError, did_you_mean
from octavo.datasets import arrays, builtin, parquet
from octavo.datasets.builtin import cifar
from octavo.datasets.files import is_image
from octavo.sources.archives import unpack
from octavo.sources.fetch import fetch

INDEX_SUFFIXES = {".txt", ".csv", ".tsv", ".lst", ".json", ".yaml", ".yml", *arrays.SUFFIXES}


def locate(source: str, base: Path, sha256: str | None = None) -> Path:
    """A folder, an image, or a file that lists images. Downloads, archives, batches and tables go through the cache."""
    if source.startswith(builtin.SCHEME):
        return builtin.folder(source)
    path = fetch(source, base, sha256) if "://" in source else _local(source, base, sha256)
    if path.is_file() and not is_image(path.name) and path.suffix.lower() not in (*INDEX_SUFFIXES, parquet.SUFFIX):
        path = unpack(path)
    return cifar.as_images(path) or parquet.as_images(path) or path


def root_of(located: Path) -> Path:
    """The folder at which the names of samples start."""
    return located if located.is_dir() else located.parent


def _local(source: str, base: Path, sha256: str | None) -> Path:
    path = base / Path(source).expanduser()
    if not source or not path.exists():
        near = did_you_mean(path.name, (p.name for p in path.parent.iterdir()) if path.parent.is_dir() else ())
        raise OctavoError(
            f'data: no folder or file "{source}" (looked for {path.absolute()}){near} '
            "Give a folder of images, a label list, an .npz file, an archive or a URL."
        )
    return (fetch(source, base, sha256) if sha256 and path.is_file() else path).absolute()
