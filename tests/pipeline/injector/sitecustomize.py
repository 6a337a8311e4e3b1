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
    # The output is written but not yet in its place, or the run is open but its model not yet in the store.
    critical = writing and "mlartifacts" in path.parts if stage == "publish" else event == "os.rename" and ours
    if kind == "full" and writing and ours:
        struck = True
        path.symlink_to("/dev/full")  # The kernel itself then answers each write with ENOSPC.
    elif kind != "full" and critical:
        struck = True
        os.killpg(0, signal.Signals[kind])  # DVC and its stage, which the test started in a session of their own
        time.sleep(60)


if stage and stage == os.environ.get("DVC_STAGE"):
    sys.addaudithook(strike)
