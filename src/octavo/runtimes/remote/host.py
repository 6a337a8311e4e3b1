"""Another machine to time on, reached through the system's `ssh`, so that the user's own config and keys apply."""

import io
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from octavo import runtimes
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.runtimes.base import CannotRun, Feed, Lap, Options, Program, RefusedInput, Runner
from octavo.runtimes.machine import described
from octavo.runtimes.ort.errors import reason
from octavo.runtimes.ort.session import provider_options
from octavo.runtimes.remote import worker

PYTHON_VARIABLE = "OCTAVO_HOST_PYTHON"
# A dead connection is noticed within a minute.
SSH = ("ssh", "-T", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=10", "-o", "ServerAliveCountMax=6")
_NAME = re.compile(r"(ssh://)?(\w[\w.+-]*@)*(\w[\w.:%-]*|::[\w:.]+|\[[\w:.%]+\](:\d+)?)")
_START = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_NO_SUCH_COMMAND = 127
_VENV = "~/octavo-venv"  # Debian and Raspberry Pi OS refuse pip outside a virtual environment


def check_host(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise OctavoError(
            f'host: expected USER@HOST or a name from ssh\'s config, received "{name}". A port or a key '
            "goes into ~/.ssh/config."
        )


def _quoted_path(path: str) -> str:
    """For the host's shell, which expands a leading `~/` or `~user/` only where it stands outside the quotes."""
    home = found[0] if (found := re.match(r"~[\w.-]*/", path)) else ""
    return home + shlex.quote(path.removeprefix(home))


class Host:
    """One connection, with one Python process at its far end that holds the models in memory. Use it in a `with`."""

    def __init__(self, name: str, runtime: str = runtimes.DEFAULT) -> None:
        check_host(name)
        self.name, self._runtime, self._loaded = name, runtimes.runtime_named(runtime), 0
        if not self._runtime.runs_on_hosts:
            raise OctavoError(f"host: {self._runtime.title} is timed on this machine only. Choose another runtime.")
        self._python = os.environ.get(PYTHON_VARIABLE, "python3")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        command = [*SSH, "--", name, f"{_quoted_path(self._python)} -B -c {shlex.quote(_START)}"]
        try:
            self._ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)
        except FileNotFoundError:
            raise OctavoError("host: there is no `ssh` on this machine. Install OpenSSH's client.") from None
        self._answered, source = False, Path(worker.__file__).read_bytes()
        try:
            found = self.ask("hello", start=b"%d\n%b" % (len(source), source), runtime=runtime)
        except BaseException:
            self.close()
            raise
        self.machine = described(
            found["cpu"], found["features"], found["architecture"], found["cores"], found["system"], name
        )
        self.devices: Collection[str] = found["devices"]
        self.version: str = found["version"]

    def load(self, path: Path, device: str | None = None, threads: int = 1) -> Runner:
        device = (device or "cpu").lower().removesuffix("executionprovider")
        if device not in self.devices:
            raise OctavoError(
                f'device: {self._runtime.title} on {self.name} has {", ".join(self.devices)}, received "{device}".'
            )
        self._loaded += 1
        runtimes.check_kind(path, self._runtime.name)
        with self._runtime.load(path, Options(threads=threads, for_timing=True, warns=False)) as here:
            return _Remote(self, self._loaded, here, device)

    def ask(self, do: str, content: bytes = b"", start: bytes = b"", **request: object) -> Any:
        assert self._ssh.stdin and self._ssh.stdout
        with suppress(BrokenPipeError):  # the reason is in what ssh printed
            self._ssh.stdin.write(start + json.dumps({"do": do, "size": len(content), **request}).encode() + b"\n")
            self._ssh.stdin.write(content)
            self._ssh.stdin.flush()
        mark = worker.MARK.encode()
        line = next((line for line in self._ssh.stdout if line.startswith(mark) and line.endswith(b"\n")), None)
        if line is None:
            raise OctavoError(self._why_it_ended())
        self._answered, answer = True, json.loads(line.removeprefix(mark))
        if missing := answer.get("missing"):
            raise OctavoError(
                f"host: the {self._python} of {self.name} lacks {missing}. There, run `{_quoted_path(self._python)} -m "
                f"venv {_VENV} && {_VENV}/bin/pip install numpy {self._runtime.libraries[0]}`. Here, run "
                f"`export {PYTHON_VARIABLE}='{_VENV}/bin/python'`."
            )
        if "error" in answer:
            raise RefusedInput(f"{self._runtime.title} on {self.name} failed: {reason(Exception(answer['error']))}.")
        return answer["result"]

    def _why_it_ended(self) -> str:
        status = self._ssh.wait()
        self._errors.seek(0)
        said = " ".join(self._errors.read().decode(errors="replace").split())[-300:].rstrip(".") or f"status {status}"
        if self._answered:
            return f"host: the connection to {self.name} ended while timing ({said}). Check that machine, and rerun."
        if status == _NO_SUCH_COMMAND:
            return (
                f"host: {self.name} has no {self._python} ({said}). Install it, or name its path in {PYTHON_VARIABLE}."
            )
        return f"host: could not reach {self.name} ({said}). See that `ssh {self.name}` logs in, and rerun."

    def close(self) -> None:
        """At the end of its input, the far process ends by itself."""
        try:
            self._ssh.communicate(timeout=5)
        except (subprocess.TimeoutExpired, ValueError):
            self._ssh.kill()
            self._ssh.wait()
        self._errors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Remote(Runner):
    """A model on the host. It is sent along with its feed, and it can only be timed."""

    def __init__(self, host: Host, number: int, here: Runner, device: str) -> None:
        self._host, self._number, self._here, self._device, self._sent = host, number, here, device, False
        self.path, self.runtime, self.threads = here.path, here.runtime, here.threads
        self.inputs, self.outputs, self.host = here.inputs, here.outputs, host.machine
        self.device = here.device if device == "cpu" else device

    def compile(self, feed: Feed) -> Program | None:
        if not self._sent:
            model, feed = self._here.for_host(feed)
            np.savez(arrays := io.BytesIO(), *feed.values())
            self.float_type = self._host.ask(
                "load",
                model + arrays.getvalue(),
                number=self._number,
                model_size=len(model),
                inputs=list(feed),
                runtime=self.runtime,
                device=self._device,
                threads=self.threads,
                options=provider_options(self._device, model),
            )
            self._sent = True
        return None

    def time(self, feed: Feed, runs: int) -> list[Lap]:
        self.compile(feed)
        return [Lap(ms) for ms in self._host.ask("time", number=self._number, runs=runs)]

    def run(self, feed: Feed) -> list[Array]:
        raise CannotRun(f"{self.path.name} is on {self._host.name}, where it is only timed.")

    def close(self) -> None:
        with suppress(OctavoError):  # a host that is gone holds nothing
            self._host.ask("close", number=self._number)
