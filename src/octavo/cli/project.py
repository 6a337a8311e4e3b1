"""The commands for a project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from octavo.cli.options import Json, Model, Overrides, Strict, print_json, quiet_stdout
from octavo.cli.status import BAD_INPUT, FAILED_GATE


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Made if need be.")] = Path()) -> None:
    """Make a folder an Octavo project, or join the git and DVC project in it. Nothing is overwritten."""
    from octavo.project.init import init

    done = init(folder)
    print(f"Wrote {', '.join(done.written)} in {done.root}." if done.written else f"{done.root} is a project already.")
    if done.written and not done.committed:
        print("Commit them before your first `dvc exp run`.")
    steps = [] if done.root == Path.cwd() else [f"cd {shlex.quote(os.path.relpath(done.root))}"]
    print("Next:", *steps, "octavo add NAME MODEL --data IMAGES", "dvc repro", sep="\n  ")


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name in params.yaml and in the registry.")],
    model: Model,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Images to calibrate and score on, or an entry under data.")
    ] = None,
    eval_data: Annotated[str | None, typer.Option(metavar="PATH", help="Score on these images instead.")] = None,
    overrides: Overrides = None,
) -> None:
    """Add a model to the project's params.yaml, keeping its comments."""
    from octavo.core.root import find_root

    root = find_root()

    from octavo.project.add import add

    add(root, name, model, data, eval_data, overrides or ())
    change = "" if root == Path.cwd() else f"cd {shlex.quote(os.path.relpath(root))} && "
    print(f"Added {name} to {root / 'params.yaml'}. Next: {change}dvc repro")


def sweep(
    axes: Annotated[
        list[str] | None,
        typer.Option("-S", metavar="KEY=A,B", help="A key of params.yaml, and the values to try for it."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="DVC experiments to run at once. More than 1 disturbs timings.")] = 1,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, without DVC experiments.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try every combination of some settings, and recommend one.

    Example: octavo sweep -S quant.per_channel=true,false -S quant.calibration=auto,minmax
    """
    from octavo.core.root import find_root

    root = find_root()
    from octavo.sweep import run as sweeping

    with quiet_stdout():
        rankings = sweeping.sweep(root, axes or [], ray, jobs)
    if as_json:
        print_json(sweeping.as_json(rankings))
    else:
        sweeping.show(rankings)


def check(
    strict: Strict = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a table for a pull request's comment.")] = False,
) -> None:
    """Hold the project's last results to the gate, for CI.

    Exits with 3 where a model fails, is not verified or was skipped, and with 2 where a result is stale or missing.
    """
    with quiet_stdout():
        from octavo.project.check import check

        checked = check()
    if markdown:
        from octavo.project import check_table

        print(check_table.markdown(checked))
    else:
        from octavo.report.summary import show

        show(checked.results, checked.skipped)
    if checked.blocks(strict):
        raise typer.Exit(FAILED_GATE)


def doctor() -> None:
    """Check the compiler, CPU, git state and store, and name each remedy. Exits with 2 where something is broken."""
    from octavo.project.doctor import examine

    problems = 0
    for finding in examine():
        problems += finding.level == "problem"
        print(f"{finding.level:8}{finding.topic:11}{finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':19}Remedy: {finding.remedy}", flush=True)
    if problems:
        raise typer.Exit(BAD_INPUT)


def stage(
    name: Annotated[str, typer.Argument(metavar="STAGE", help="A stage of dvc.yaml, from plan to publish.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[MODEL [RUNTIME]]", show_default=False)] = None,
) -> None:
    """Run one stage of the pipeline. dvc.yaml calls this; use "dvc repro"."""
    from octavo.pipeline import entry

    entry.run(name, arguments or [])
