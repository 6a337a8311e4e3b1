"""The `octavo` command: its subcommands, and how every fault ends."""

import atexit
import gc
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import typer

from octavo.cli import model, project, race, store
from octavo.cli.options import BAD_INPUT, INTERRUPTED
from octavo.core.caller import ignore_pillows_size_warning
from octavo.core.errors import OctavoError
from octavo.core.files import DISK_FULL, cannot_write

COMMANDS: tuple[Callable[..., None], ...] = (
    race.race,
    *(model.export, model.quantize, model.evaluate, model.bench, model.predict, model.inspect, model.machine),
    *(project.init, project.add, project.sweep, project.check, project.doctor, project.stage),
    *(store.compare, store.pull, store.promote, store.ui),
)

app = typer.Typer(name="octavo", no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"octavo {version('octavo')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Make a vision model smaller and faster, and learn what that cost.

    Exit status: 0 done, 2 bad input, 3 a file fails the quality gate.
    """


for _command in COMMANDS:
    app.command(short_help=str(_command.__doc__).splitlines()[0])(_command)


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
        app()
    except SystemExit as end:
        if end.code == INTERRUPTED:  # Typer's answer to Ctrl-C
            print("Interrupted. Nothing is half written: run it again when you like.", file=sys.stderr)
        raise
    except Exception as error:
        if os.environ.get("OCTAVO_DEBUG"):
            raise
        message, status = _explain(error)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)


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
