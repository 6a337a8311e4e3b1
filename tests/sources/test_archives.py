import io
import random
import tarfile
import zipfile

import pytest

from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.sources.archives import is_archive, unpack
from octavo.sources.fetch import fetch

FILES = {"set/a b/é.jpg": random.Random(0).randbytes(3000), "set/labels.txt": b"a"}


def pack(path, files):
    """Text in place of a file's bytes is a link's target."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
                archive.writestr(info, content, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def content(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["d.zip", "d.tar", "d.tar.gz", "d.tar.bz2", "d.tar.xz"])
def test_an_archive_unpacks_with_its_links_as_copies(tmp_path, name):
    path = pack(tmp_path / name, {"set/again.txt": "labels.txt", **FILES})
    assert is_archive(path)
    assert content(unpack(path)) == FILES | {"set/again.txt": b"a"}
    assert not any(file.is_symlink() for file in unpack(path).rglob("*"))


def test_a_changed_archive_is_unpacked_again(tmp_path):
    unpack(pack(tmp_path / "d.tar", {"a": b"1"}))
    assert content(unpack(pack(tmp_path / "d.tar", {"a": b"2"}))) == {"a": b"2"}


@pytest.mark.parametrize("name", ["d.zip", "d.tar.gz"])
@pytest.mark.parametrize("way", ["../../../out", "a/../../../../out", "{}/out", "..\\..\\..\\out", "link"])
def test_nothing_is_written_outside_the_folder(tmp_path, cache, name, way):
    files = {"link": str(tmp_path), "link/out": b"x"} if way == "link" else {way.format(tmp_path): b"x"}
    with pytest.raises(OctavoError, match="outside the archive's own folder"):
        unpack(pack(tmp_path / name, files))
    assert list(tmp_path.rglob("out")) == []


@pytest.mark.parametrize("name", ["d.zip", "d.tar", "d.tar.gz", "d.tar.bz2", "d.tar.xz"])
def test_an_archive_cut_anywhere_is_refused(tmp_path, name):
    whole = pack(tmp_path / name, FILES).read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")), 256):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(OctavoError, match="cut off"):
            unpack(tmp_path / name)


def test_a_download_that_proves_cut_off_is_fetched_again(host, tmp_path):
    whole = pack(tmp_path / "d.tar.gz", FILES).read_bytes()
    host.files["/d.tar.gz"] = whole[:1000]
    with pytest.raises(OctavoError, match="cut off"):
        unpack(fetch(f"{host.url}/d.tar.gz", tmp_path))
    host.files["/d.tar.gz"] = whole
    assert content(unpack(fetch(f"{host.url}/d.tar.gz", tmp_path))) == FILES


@pytest.mark.parametrize(("size", "limit"), [(300 << 30, "256 GB"), (1 << 30, "200 times its own size")])
def test_a_bomb_is_refused_from_its_header(tmp_path, size, limit):
    info = tarfile.TarInfo("zeros")
    info.size = size
    (tmp_path / "d.tar").write_bytes(info.tobuf() + bytes(4096))
    with pytest.raises(OctavoError, match=f"limit of {limit}"):
        unpack(tmp_path / "d.tar")


def test_a_huge_header_is_refused_unread(tmp_path):
    info = tarfile.TarInfo("header")
    info.type, info.size = tarfile.XHDTYPE, 4 << 30
    (tmp_path / "d.tar").write_bytes(info.tobuf(tarfile.USTAR_FORMAT))
    with pytest.raises(OctavoError, match="a header claims 4,294,967,296 bytes"):
        unpack(tmp_path / "d.tar")


@pytest.mark.parametrize("name", ["d.zip", "d.tar"])
def test_too_many_files_are_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_FILES", 1)
    with pytest.raises(OctavoError, match="limit of 1 files"):
        unpack(pack(tmp_path / name, FILES))
