"""Running one step: one stage's work on one model, and on one runtime where the stage takes one."""

from collections.abc import Iterator
from contextlib import contextmanager

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline import dag
from octavo.pipeline.context import StageContext
from octavo.pipeline.planned import StageConfig
from octavo.pipeline.workspace import Workspace, atomic_folder


def run(workspace: Workspace, model: str, step: str) -> None:
    """Runs a step, such as "export" or "evaluate-tinygrad", as `plan` has configured it."""
    if not workspace.config(model, step).is_file():
        raise OctavoError(f'no step "{step}" is planned for "{model}". Check params.yaml, and run "dvc repro".')
    config = StageConfig.load(workspace.config(model, step))
    with atomic_folder(workspace.output(model, step)) as out, naming(model):
        # DVC has no conditional stages, and wants every output and dependency to exist.
        if step == "data":
            for images in {stage.images for stage in dag.stages().values() if stage.images}:
                files.write(out / f"{images}.json", "null\n")
        elif config.idle:
            files.write(out / "idle.json", "null\n")
        if not config.idle:
            dag.stage_of(step).run(StageContext(workspace, model, dag.runtime_of(step), config, out))


@contextmanager
def naming(model: str) -> Iterator[None]:
    """Puts the model's key before an error, since a project has several."""
    try:
        yield
    except OctavoError as error:
        raise OctavoError(f"models.{model}: {error}") from error
