"""A write leaves a whole file, and one that fails names its place and its true cause."""

import errno
import os
import tempfile

import onnxruntime
import pytest

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.measure.profile import profile
from octavo.sources import cache
from tests.runtimes.builders import dense


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


def failing(number, *name):
    def fail(*_):
        raise OSError(number, os.strerror(number), *name)

    return fail


def test_writers_with_one_process_id_do_not_share_a_draft(tmp_path):
    """As two threads are, or two containers with one cache."""
    path = tmp_path / "shared/file.txt"
    with files.atomic(path) as slow:
        slow.write_text("slow")
        files.write(path, "quick")
        assert path.read_text() == "quick"
    assert path.read_text() == "slow"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("write", [failing(errno.ENOSPC), lambda folder: files.write(folder / "a", "text")])
def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch, write):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    expected = f"temporary folder {tmp_path}/temporary: No space.*Free some space, or set TMPDIR"
    with pytest.raises(OctavoError, match=expected), scratch_folder() as folder:
        write(folder)


def test_a_profile_that_a_full_disk_cut_off_names_the_temporary_folder(tmp_path, monkeypatch):
    def cut_off(session, end=onnxruntime.InferenceSession.end_profiling):
        os.truncate(trace := end(session), 0)
        return trace

    monkeypatch.setattr(onnxruntime.InferenceSession, "end_profiling", cut_off)
    with pytest.raises(OctavoError, match=r"temporary folder .*No space"):
        profile(dense(tmp_path / "m.onnx"))


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES])
def test_a_read_only_cache_is_not_called_full(tmp_path, monkeypatch, number):
    monkeypatch.setattr(os, "mkdir", failing(number, str(tmp_path / "cache")))
    entry = cache.entry("downloads", "key")
    for write in (lambda: cache.ensure(entry, print), lambda: files.write(entry, "text")):
        with pytest.raises(OctavoError, match=f"cache {tmp_path}/cache: .*Make it writable, or set OCTAVO_CACHE"):
            write()


def test_a_fault_of_another_file_is_blamed_on_neither(tmp_path):
    unreadable = failing(errno.EACCES, str(tmp_path / "model.onnx"))
    with pytest.raises(PermissionError):
        cache.ensure(cache.entry("adapted", "key"), unreadable)
    with pytest.raises(PermissionError), scratch_folder():
        unreadable()
