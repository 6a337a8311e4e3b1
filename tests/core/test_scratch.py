import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from octavo.core.scratch import scratch_folder

HOLDER = """
from octavo.core.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "activations").write_text("large")
    print(folder, flush=True)
    input()
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    """Another process, and the file that it keeps in its scratch folder."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process, Path(process.stdout.readline().decode().strip()) / "activations"
        process.kill()


def test_a_live_runs_folder_stays_and_a_killed_ones_is_removed(holder, tmp_path):
    process, file = holder
    with scratch_folder() as outer, scratch_folder() as inner:
        assert file.is_file() and outer.is_dir() and inner.is_relative_to(tmp_path)
    process.kill()
    process.wait()
    assert file.is_file()
    with pytest.raises(ZeroDivisionError), scratch_folder():
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []


def test_another_users_folder_and_a_link_are_left_alone(holder, tmp_path, monkeypatch):
    process, file = holder
    process.kill()
    process.wait()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: file.stat().st_uid + 1)
        with scratch_folder():
            assert file.is_file()

    home = file.parents[1]
    home.symlink_to(home.rename(tmp_path / "kept"))
    with scratch_folder():
        assert file.is_file()
