"""What `octavo stage` does."""

import os
import subprocess
import sys
from pathlib import Path

from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.root import find_root, is_project
from octavo.pipeline import dag
from octavo.pipeline.workspace import Workspace

PACKAGE = Path(__file__).resolve().parents[1]


def run(stage: str, arguments: list[str]) -> None:
    stages = dag.stages()
    if stage not in stages:
        raise OctavoError(f'expected a stage of dvc.yaml, received "{stage}"{did_you_mean(stage, stages)}')
    if len(arguments) != len(stages[stage].arguments):
        raise OctavoError(f'expected "octavo stage {" ".join((stage, *stages[stage].arguments))}".')
    root = find_root()
    workspace = Workspace(Path.cwd() if is_project(Path.cwd()) else root, root)
    _switch_to_checkout(workspace.folder / "src", ["stage", stage, *arguments])
    if arguments:
        from octavo.pipeline import step

        step.run(workspace, arguments[0], "-".join((stage, *arguments[1:])))
    else:
        stages[stage].run(workspace)


def _switch_to_checkout(source: Path, arguments: list[str]) -> None:
    """In a copy of Octavo's own repository, such as a queued experiment's, runs that copy's code and exits.

    An editable install would run the live code instead of the snapshot that the experiment records.
    """
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if (
        not (source / PACKAGE.name / "pipeline").is_dir()
        or source.resolve() == PACKAGE.parent
        or paths[0] == str(source)
    ):
        return
    command = [sys.executable, "-P", "-c", "from octavo.cli.main import main; main()", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), *filter(None, paths)])}
    if os.name == "posix":  # Replacing the process leaves none behind that a signal could miss.
        os.execve(sys.executable, command, environment)
    sys.exit(subprocess.call(command, env=environment))
