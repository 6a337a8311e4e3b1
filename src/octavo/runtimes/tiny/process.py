"""The worker's process. tinygrad reads its settings at import, and can crash or hang on a graph."""

import os
import pickle
import platform
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

from octavo.core.files import atomic
from octavo.core.parallel import cores
from octavo.runtimes import machine
from octavo.runtimes.tiny.messages import Failure, Request

CLANG_DEVICES = ("CPU", "CPU:CLANG")


class WorkerError(Exception):
    """The message ends the sentence "tinygrad can't run this file: …"."""


class Worker:
    def __init__(self, device: str, beam: int, threads: int, cache: Path) -> None:
        settings = {
            "DEV": target(device),
            "BEAM": "0",
            "JITBEAM": str(beam),  # searches the kernels that are replayed, not those that run once
            "JIT": "1",
            "DEBUG": "0",
            "SPEC": "0",  # this and the next are its checks on itself, which slow the warm-up
            "TRACEMETA": "0",
            "NUM_CPU_THREADS": str(threads),
            "PARALLEL": str(cores() if beam else 0),
            "CC": str(compiler(cache)),
            "CACHEDB": str(cache / f"kernels-{cpu_key()}.db"),  # tinygrad's own key calls every CPU "native"
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        self.output = TemporaryFile()  # noqa: SIM115  # it lives as long as the process
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "octavo.runtimes.tiny.worker"],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.output,
        )

    def ask(self, request: Request, time_limit_s: float) -> Any:
        assert self.process.stdin and self.process.stdout
        expired = threading.Event()
        timer = threading.Timer(time_limit_s, self._expire, [expired])
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            late = f"it gave no answer in {time_limit_s:g} s, and was stopped"
            raise WorkerError(late if expired.is_set() else self._cause_of_death()) from error
        finally:
            timer.cancel()
        if isinstance(reply, Failure):
            raise WorkerError(reply.reason)
        return reply

    def close(self) -> None:
        self._kill()
        with suppress(OSError), self.process:  # closes the pipes, one of which may hold what was never read
            pass
        self.output.close()

    def _expire(self, expired: threading.Event) -> None:
        expired.set()
        self._kill()

    def _kill(self) -> None:
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.kill()
            self.process.kill()

    def _cause_of_death(self) -> str:
        status = self.process.wait()
        how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        self.output.seek(0)
        last_words = self.output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"its process died ({how})" + (f": {last_words}" if last_words else "")


def cpu_key() -> str:
    """Differs between CPUs that may not run each other's code, since machines can share a cache."""
    here = machine.fingerprint()
    return sha256(repr((here.cpu, here.cpu_class, machine.features())).encode()).hexdigest()[:12]


def target(device: str) -> str:
    """The device as tinygrad's DEV names it, less the CPU features that OCTAVO_TINYGRAD_WITHOUT lists."""
    without = os.environ.get("OCTAVO_TINYGRAD_WITHOUT", "").replace(",", " ").lower().split()
    if not without or device not in CLANG_DEVICES:
        return device
    architecture = platform.machine().lower().replace("amd64", "x86_64").replace("aarch64", "arm64")
    return f"CPU:CLANG:{architecture},native," + ",".join(f"-{feature}" for feature in without)


def compiler(folder: Path) -> Path:
    """A script that runs the ziglang wheel's clang. tinygrad takes one program name, and users often lack clang."""
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise WorkerError('it needs a C compiler, and the ziglang package is missing. Run "pip install ziglang"')
    zig = Path(spec.origin).with_name("zig")
    windows = sys.platform == "win32"
    text = f'@"{zig}" clang %*\n' if windows else f'#!/bin/sh\nexec {shlex.quote(str(zig))} clang "$@"\n'
    script = folder / f"clang-{sha256(os.fsencode(text)).hexdigest()[:12]}.{'bat' if windows else 'sh'}"
    if not script.exists():
        with atomic(script) as draft:
            draft.write_bytes(os.fsencode(text))
            draft.chmod(0o755)
    return script
