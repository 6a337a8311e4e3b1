"""An sshd of the test's own on loopback, and an `ssh` on the PATH that knows it. Import the fixture `board`."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.tracking import services


@dataclass(frozen=True)
class Board:
    """`name` logs in with `home` as its folder for everything. Nothing listens where the name `off` points."""

    home: Path
    name: str = "board"
    off: str = "unplugged"

    def use_python(self, script):
        (python := self.home.parent / "far" / "python3").write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((services.HOST, port)) == 0


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    server, client = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin"), shutil.which("ssh")
    if not server or not client:
        pytest.skip("needs OpenSSH's server and client (Debian: apt-get install openssh-server)")
    folder, (port, closed) = tmp_path_factory.mktemp("ssh"), services.free_ports(2)
    for name in ("home", "far", "near"):
        (folder / name).mkdir()
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    # A login that prints a greeting, as many do.
    login = (
        f'echo Welcome; cd {folder}/home; HOME=$PWD TMPDIR=$PWD PATH={folder}/far /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress {services.HOST}:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nForceCommand {login}\n"
    )
    (folder / "known_hosts").write_text(f"[{services.HOST}]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "config").write_text(
        f"Host {Board.off}\nPort {closed}\nHost *\nHostName {services.HOST}\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\n"
    )
    (wrapper := folder / "near" / "ssh").write_text(f'#!/bin/sh\nexec {client} -F {folder}/config "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    (found := Board(folder / "home")).use_python(f'exec {sys.executable} "$@"')
    with services.running([server, "-D", "-e", "-f", folder / "sshd_config"], lambda: _listens(port), folder / "log"):
        yield found
