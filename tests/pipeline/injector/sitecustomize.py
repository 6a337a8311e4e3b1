"""On PYTHONPATH, this strikes one DVC stage with a fault at its worst moment. FAULT is "KIND STAGE"."""

import os
import signal
import sys
import time
from pathlib import Path

kind, _, stage = os.environ.get("FAULT", "").partition(" ")
struck = False


def strike(event, arguments):
    global struck
    if struck or event not in ("open", "os.rename") or not isinstance(arguments[0], str | os.PathLike):
        return
    path = Path(arguments[0]).absolute()
    writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ours = path.is_relative_to(Path.cwd()) and ".draft" in str(path)
    if kind == "full" and writing and ours:
        struck = True
        path.symlink_to("/dev/full")  # The kernel itself then answers each write with ENOSPC.
    # The output is written but not yet in its place, or the run is open but its model not yet in the store.
    elif kind != "full" and ((event == "os.rename" and ours) or (writing and "mlartifacts" in path.parts)):
        struck = True
        os.killpg(0, signal.Signals[kind])  # DVC and its stage, which the test started in a session of their own
        time.sleep(60)


if stage and stage == os.environ.get("DVC_STAGE"):
    sys.addaudithook(strike)
