"""Unpacks tar and zip archives into the cache: plain files only, inside their folder, within the limits."""

import gzip
import logging
import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from octavo.config import files, limits
from octavo.config.errors import OctavoError
from octavo.config.progress import track
from octavo.sources import cache

logger = logging.getLogger(__name__)

_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SMALL = 256 << 20  # any ratio is plausible below this size


@dataclass(frozen=True)
class _Member:
    """A file with its content, or a link with the archive's own name for its target."""

    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] = lambda: None
    target: str | None = None


def is_archive(path: Path) -> bool:
    """By name, or by content where a download has no telling name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.lower().endswith(_SUFFIXES) or (not path.suffix and file.read(2) in (b"PK", b"\x1f\x8b"))


def unpack(path: Path) -> Path:
    """The folder that holds the archive's content. The same bytes are unpacked once."""
    return cache.ensure(cache.entry("unpacked", files.sha256(path)), partial(_extract, path))


def _extract(path: Path, folder: Path) -> None:
    packed, total, links = path.stat().st_size, 0, []
    try:
        members = (
            _zip_members(path) if zipfile.is_zipfile(path) and not tarfile.is_tarfile(path) else _tar_members(path)
        )
        for count, member in enumerate(track(members, f"Unpacking {path.name}"), 1):
            total += member.size
            _check_extent(path, packed, total, count)
            out = folder / _inside(path, member.name)
            out.parent.mkdir(parents=True, exist_ok=True)
            if member.target is not None:
                links.append((out, folder / _inside(path, member.target, f'the link "{member.name}" to ')))
            elif content := member.open():
                with content, out.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (
        *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError),
        *(RuntimeError, FileExistsError, IsADirectoryError, NotADirectoryError),  # a password; names that clash
    ) as error:
        cache.forget_download(path)
        raise OctavoError(
            f"{path} is cut off, damaged or no tar or zip archive: {str(error).splitlines()[0].rstrip(':.')}. "
            "Download or pack it again."
        ) from error
    # Links come last and as copies, so that nothing is ever written through one.
    for out, target in links:
        if target.is_file() and not out.exists():
            total += target.stat().st_size
            _check_extent(path, packed, total, 0)
            shutil.copyfile(target, out)
        else:
            logger.warning("%s: left out %s, a link to no file of the archive.", path.name, out.relative_to(folder))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as archive:
        for info in archive:
            if info.isfile():
                yield _Member(info.name, info.size, partial(archive.extractfile, info))
            elif info.issym() or info.islnk():
                start = posixpath.dirname(info.name) if info.issym() else ""
                yield _Member(info.name, target=posixpath.join(start, info.linkname))
        # Reading to the end checks the checksum, and finds a cut that fell between two files.
        assert archive.fileobj is not None
        if len(archive.fileobj.read(1 << 20)) < tarfile.BLOCKSIZE:
            raise EOFError("it ends too early")


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        infos = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
        _check_extent(path, path.stat().st_size, sum(info.file_size for info in infos), len(infos))
        for info in infos:
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    target = link.read(4096).decode(errors="replace")
                yield _Member(info.filename, target=posixpath.join(posixpath.dirname(info.filename), target))
            else:
                yield _Member(info.filename, info.file_size, partial(archive.open, info))


def _inside(archive: Path, name: str, what: str = "") -> str:
    relative = posixpath.normpath(name.replace("\\", "/"))
    if PureWindowsPath(relative).anchor or relative.split("/")[0] == "..":
        raise OctavoError(
            f'{archive} holds {what}"{name}", which lies outside the archive\'s own folder. '
            "Pack it again with relative paths, and files in place of links."
        )
    return relative


def _check_extent(path: Path, packed: int, total: int, count: int) -> None:
    if total > limits.MAX_UNPACKED_BYTES:
        excess = f"{limits.MAX_UNPACKED_BYTES // limits.GIB} GB"
    elif total > max(_SMALL, packed * limits.MAX_UNPACK_RATIO):
        excess = f"{limits.MAX_UNPACK_RATIO} times its own size"
    elif count > limits.MAX_ARCHIVE_FILES:
        excess = f"{limits.MAX_ARCHIVE_FILES:,} files"
    else:
        return
    raise OctavoError(
        f"{path} unpacks to more than the limit of {excess}. If you trust it, unpack it and give the folder."
    )
