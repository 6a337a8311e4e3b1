"""The `octavo` command: how it starts, and how every fault ends."""

import atexit
import gc
import logging
import os
import sys
import tempfile
from pathlib import Path

from octavo.cli.status import BAD_INPUT, INTERRUPTED
from octavo.core.caller import ignore_pillows_size_warning
from octavo.core.errors import OctavoError
from octavo.core.files import DISK_FULL, cannot_write


class _Notices(logging.Handler):
    """Looks stderr up for each line, so that a notice lands above a progress bar that has taken it over."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main() -> None:
    # A command is mostly imports, whose objects never die. Searching them for garbage less often, and not at all on
    # the way out, saves a quarter of its start-up. Full collections stay about as frequent as by default.
    gc.set_threshold(10_000, 3, 3)
    atexit.register(gc.freeze)
    log = logging.getLogger("octavo")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    ignore_pillows_size_warning()
    try:
        _run(sys.argv[1:])
    except SystemExit as end:
        if end.code == INTERRUPTED:
            print("Interrupted. Nothing is half written: run it again when you like.", file=sys.stderr)
        raise
    except Exception as error:
        if os.environ.get("OCTAVO_DEBUG"):
            raise
        message, status = _explain(error)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)


def _run(arguments: list[str]) -> None:
    """DVC starts dozens of stages, and loading the parser takes longer than an idle one does. So they go round it."""
    match arguments:
        case ["stage", name, *rest] if not any(word.startswith("-") for word in arguments):
            from octavo.pipeline import entry

            try:
                entry.run(name, rest)
            except KeyboardInterrupt:
                sys.exit(INTERRUPTED)
            sys.exit(0)
    from octavo.cli.app import app

    app()


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, OctavoError):
        return str(error), BAD_INPUT
    if isinstance(error, OSError) and error.strerror:
        if error.errno in DISK_FULL:
            # Writes to the user's files and to the cache are explained where they are made. Libraries write here.
            return str(cannot_write(Path(error.filename or tempfile.gettempdir()), error)), BAD_INPUT
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Check the path and its permissions, and rerun.", BAD_INPUT
    if isinstance(error, MemoryError):
        return "out of memory. Close other programs, or use a smaller input size, and rerun.", BAD_INPUT
    return f"{type(error).__name__}: {error}\nThis is a fault in Octavo. OCTAVO_DEBUG=1 shows where it arose.", 1
