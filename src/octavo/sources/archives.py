"""Unpacks tar and zip archives into the cache: plain files only, inside their folder, within the limits."""

import errno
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
from typing import IO, Self

from octavo.core import files, limits
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.sources import cache

log = logging.getLogger(__name__)

_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
_RATIO_CHECKED_FROM = 256 << 20  # any ratio is plausible below this size
_DAMAGE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)
_BAD_ARCHIVE_ERRNOS = (None, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)  # bad data, or bad names


@dataclass(frozen=True)
class _Member:
    """A file with its content, or a link with the archive's own name for its target."""

    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] = lambda: None
    target: str | None = None


class _LimitedTarInfo(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, however large it claims to be."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if not header.isfile() and header.size > 1 << 20:
            raise ValueError(f"a header claims {header.size:,} bytes")
        return header


def is_archive(path: Path) -> bool:
    """Goes by the file's suffix, or by its first bytes where it has none."""
    named = path.name.lower().endswith(_SUFFIXES)
    return path.is_file() and (named or (not path.suffix and _starts_with(path, b"PK", b"\x1f\x8b")))


def _starts_with(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(signatures)


def unpack(path: Path) -> Path:
    """The folder that holds the archive's content. The same bytes are unpacked once."""
    return cache.ensure(cache.entry("unpacked", files.sha256(path)), partial(_extract, path))


def _extract(path: Path, folder: Path) -> None:
    packed, total, links = path.stat().st_size, 0, []
    try:
        members = _zip_members(path) if _starts_with(path, b"PK\x03\x04", b"PK\x05\x06") else _tar_members(path)
        for count, member in enumerate(track(members, f"Unpacking {path.name}"), 1):
            total += member.size
            _check_limits(path, packed, total, count)
            out = folder / _path_inside(path, member.name)
            out.parent.mkdir(parents=True, exist_ok=True)
            if member.target is not None:
                links.append((out, folder / _path_inside(path, member.target, f'the link "{member.name}" to ')))
            elif content := member.open():
                with content, out.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except _DAMAGE_ERRORS as error:
        if isinstance(error, OSError) and error.errno not in _BAD_ARCHIVE_ERRNOS:
            raise
        cache.forget_download(path)
        reason = (getattr(error, "strerror", None) or str(error)).partition("\n")[0].rstrip(":.")
        raise OctavoError(
            f"{path} is cut off, damaged or no tar or zip archive: {reason}. Download or pack it again."
        ) from error
    # Links come last and as copies, so that nothing is ever written through one.
    for out, target in links:
        if target.is_file() and not out.exists():
            total += target.stat().st_size
            _check_limits(path, packed, total, 0)
            shutil.copyfile(target, out)
        else:
            log.warning("%s: left out %s, a link to no file of the archive.", path.name, out.relative_to(folder))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path, tarinfo=_LimitedTarInfo) as archive:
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
        _check_limits(path, path.stat().st_size, sum(info.file_size for info in infos), len(infos))
        for info in infos:
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    target = link.read(4096).decode(errors="replace")
                yield _Member(info.filename, target=posixpath.join(posixpath.dirname(info.filename), target))
            else:
                yield _Member(info.filename, info.file_size, partial(archive.open, info))


def _path_inside(archive: Path, name: str, what: str = "") -> str:
    relative = posixpath.normpath(name.replace("\\", "/"))
    if PureWindowsPath(relative).anchor or relative.split("/")[0] == "..":
        raise OctavoError(
            f'{archive} holds {what}"{name}", which lies outside the archive\'s own folder. '
            "Pack it again with relative paths, and files in place of links."
        )
    return relative


def _check_limits(path: Path, packed: int, total: int, count: int) -> None:
    if total > limits.MAX_UNPACKED_BYTES:
        excess = f"{limits.MAX_UNPACKED_BYTES // limits.GIB} GB"
    elif total > max(_RATIO_CHECKED_FROM, packed * limits.MAX_UNPACK_RATIO):
        excess = f"{limits.MAX_UNPACK_RATIO} times its own size"
    elif count > limits.MAX_ARCHIVE_FILES:
        excess = f"{limits.MAX_ARCHIVE_FILES:,} files"
    else:
        return
    raise OctavoError(
        f"{path} unpacks to more than the limit of {excess}. If you trust it, unpack it and give the folder."
    )
