import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from octavo.core.locks import exclusive

AS_USER = """
import fcntl, logging, os, sys
from pathlib import Path
from octavo.core.locks import exclusive
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
os.setuid(int(sys.argv[2]))
os.umask(0o077)
with exclusive(Path(sys.argv[1]), "waiting"):
    print("holding")
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can act as two users")
def test_two_unix_users_take_turns_at_a_lock_in_a_sticky_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o1777)

        def start(user):
            command = [sys.executable, "-u", "-c", AS_USER, f"{folder}/lock", str(user)]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        first = start(60001)
        assert first.stdout.readline() == "holding\n"
        second = start(60002)
        assert second.stdout.readline() == "waiting\n"
        first.communicate()
        assert second.communicate()[0] == "holding\n"


@pytest.mark.skipif(os.name != "posix", reason="needs Unix modes")
def test_a_lock_is_open_to_everyone_and_its_holder_may_take_it_again(tmp_path, caplog):
    caplog.set_level("INFO")
    for _ in range(2):
        with exclusive(tmp_path / "lock", "waiting"), exclusive(tmp_path / "lock", "waiting"):
            assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o666
    assert not caplog.text
