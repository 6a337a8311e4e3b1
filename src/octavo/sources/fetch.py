"""A path, URL, hub file or catalog name, as a file on this machine."""

from pathlib import Path

from octavo.core import files
from octavo.core.errors import OctavoError, did_you_mean
from octavo.sources import cache, mirror
from octavo.sources.catalog import CATALOG
from octavo.sources.kinds import kind
from octavo.sources.urls import file_name, redact


def fetch(source: str, base: Path, sha256: str | None = None) -> Path:
    """The file or folder that `source` names, downloaded once. A relative path starts at `base`."""
    wanted = sha256 and sha256.lower().removeprefix("sha256:")
    match kind(source, base):
        case "catalog":
            return _from_url(CATALOG[source].url, wanted or CATALOG[source].sha256)
        case "url":
            return _from_url(source, wanted)
        case "hub":
            from octavo.sources import hub

            return _verified(hub.Repository.parse(source).named_file(), source, wanted)
        case _:
            return _verified(_from_disk(source, base), source, wanted)


def cached(url: str) -> Path:
    """Where the download of `url` lies, or will."""
    return cache.entry("downloads", url) / file_name(url)


def _from_disk(source: str, base: Path) -> Path:
    path = base / Path(source).expanduser()
    if not path.exists() and (as_windows := base / source.replace("\\", "/")).exists():
        return as_windows
    if not path.exists():
        near = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        raise OctavoError(f"{path} does not exist{did_you_mean(path.name, [*near, *CATALOG])} Check the path.")
    return path


def _from_url(original: str, sha256: str | None) -> Path:
    url = mirror.locate(original)
    if isinstance(url, Path):
        if not url.exists():
            raise OctavoError(f"{url} does not exist. Put the file from {redact(original)} there.")
        return _verified(url, str(url), sha256)
    if not url.lower().startswith(("http://", "https://")):
        raise OctavoError(f"{redact(url)}: expected a path, or a URL that starts with https://, http:// or hf://.")
    path = cached(url)
    if path.parent.exists():
        if path.exists() and sha256 in (None, sha256 and files.sha256(path)):
            return path
        cache.forget_download(path)  # the host may have a newer file by now

    def fill(draft: Path) -> None:
        from octavo.sources.download import download

        download(url, draft / path.name, original)
        _verified(draft / path.name, url, sha256)

    cache.ensure(path.parent, fill)
    return path


def _verified(path: Path, source: str, sha256: str | None) -> Path:
    if sha256 and path.is_dir():
        raise OctavoError(f'sha256: {path} is a folder, and only a file has a hash. Remove "sha256:".')
    if sha256 and (found := files.sha256(path)) != sha256:
        raise OctavoError(
            f"{redact(source)} has the wrong hash: expected sha256 {sha256}, received {found}. "
            'Get the right file, or set "sha256:" to the new hash if you trust it.'
        )
    return path
