"""Decoding a model's outputs, scoring and drawing them: one module a task."""

from pathlib import Path
from typing import Any

from octavo.config.spec import Spec
from octavo.tasks.base import Task
from octavo.tasks.classify import Classify
from octavo.tasks.detect import Detect
from octavo.tasks.generic import Generic
from octavo.tasks.landmarks import Landmarks

TASKS: dict[str, type[Task[Any]]] = {"classify": Classify, "detect": Detect, "landmarks": Landmarks, "generic": Generic}


def task_for(spec: Spec, base: Path) -> Task[Any]:
    """The task of a resolved spec. `base` is where a decoder of the user's own is looked for."""
    return TASKS[spec.task or "generic"](spec, base)
