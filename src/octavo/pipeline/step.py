"""Running one step: one stage's work on one model, and on one runtime where the stage takes one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from octavo.config.spec import Spec
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline import dag
from octavo.pipeline.context import StageContext
from octavo.pipeline.planned import StageConfig
from octavo.pipeline.workspace import Workspace, atomic_folder

# Where a message gives a key of a spec as a command takes it. In a project, `data.` starts another section.
_SPEC_OPTION = re.compile(rf"""(-S ["']?)(?=(?:{"|".join({*Spec.model_fields, "key"} - {"data"})})[.=])""")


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
    """Puts the model's key before an error, since a project has several, and before each key that a message names."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = _for_project(record.getMessage(), model), ()
        return True

    handlers = list(logging.getLogger("octavo").handlers)
    for handler in handlers:
        handler.addFilter(reword)
    try:
        yield
    except OctavoError as error:
        raise OctavoError(f"models.{model}: {_for_project(str(error), model)}") from error
    finally:
        for handler in handlers:
            handler.removeFilter(reword)


def _for_project(message: str, model: str) -> str:
    """With two pluses, DVC sets a key whether params.yaml has it or not."""
    reworded, count = _SPEC_OPTION.subn(rf"\1++models.{model}.", message)
    return f"{reworded} In a project, -S goes to `dvc exp run`." if count else message
