"""Running one step: one stage's work on one model, and on one runtime where the stage takes one.

A skipped model has ten idle steps, so nothing slow is imported until there is work.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pipeline import dag
from octavo.pipeline.workspace import Workspace, atomic_folder


def run(workspace: Workspace, model: str, step: str) -> None:
    """Runs a step, such as "export" or "evaluate-tinygrad", as `plan` has configured it."""
    if not workspace.config(model, step).is_file():
        raise OctavoError(f'no step "{step}" is planned for "{model}". Check params.yaml, and run "dvc repro".')
    idle = _is_idle(workspace.config(model, step))
    with atomic_folder(workspace.output(model, step)) as out, naming(model):
        # DVC has no conditional stages, and wants every output and dependency to exist.
        if step == "data":
            for images in {stage.images for stage in dag.stages().values() if stage.images}:
                files.write(out / f"{images}.json", "null\n")
        elif idle:
            files.write(out / "idle.json", "null\n")
        if not idle:
            from octavo.pipeline.context import StageContext
            from octavo.pipeline.planned import StageConfig

            config = StageConfig.load(workspace.config(model, step))
            dag.stage_of(step).run(StageContext(workspace, model, dag.runtime_of(step), config, out))


def _is_idle(config: Path) -> bool:
    try:
        return json.loads(config.read_bytes())["idle"] is True
    except (ValueError, KeyError, TypeError):  # loading it as a `StageConfig` says what is wrong, if anything is
        return False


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
    from octavo.config.spec import Spec

    keys = "|".join({*Spec.model_fields, "key"} - {"data"})  # in a project, `data.` starts another section
    reworded, count = re.subn(rf"""(-S ["']?)(?=(?:{keys})[.=])""", rf"\1++models.{model}.", message)
    return f"{reworded} In a project, -S goes to `dvc exp run`." if count else message
