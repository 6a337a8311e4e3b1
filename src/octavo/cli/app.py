"""The subcommands of `octavo`."""

from collections.abc import Callable

import typer

from octavo.cli import model, project, race, store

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
