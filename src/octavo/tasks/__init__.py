"""What a model is for, one module a task: how it is recognised, decoded, scored, gated and drawn."""

from pathlib import Path
from typing import Any

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError, did_you_mean
from octavo.metrics.metric import Metric
from octavo.tasks.base import Task
from octavo.tasks.classify import Classify
from octavo.tasks.detection.detect import Detect
from octavo.tasks.detection.pose import Pose
from octavo.tasks.detection.segment import Segment
from octavo.tasks.embed import Embed
from octavo.tasks.generic import Generic
from octavo.tasks.landmarks import Landmarks
from octavo.tasks.own_metric import OWN
from octavo.tasks.semantic import Semantic

__all__ = ["TASKS", "Metric", "Task", "headline_metrics", "metric_named", "metrics", "task_for", "task_type"]

# By the value of `task`. Where several recognise a model, the last one takes it, so list a special case last.
TASKS: dict[str, type[Task[Any]]] = {
    "classify": Classify,
    "detect": Detect,
    "segment": Segment,
    "pose": Pose,
    "semantic": Semantic,
    "embed": Embed,
    "landmarks": Landmarks,
    "generic": Generic,
}


def task_type(name: str | None) -> type[Task[Any]]:
    """A model whose task isn't known is generic."""
    if name is None:
        return Generic
    if name not in TASKS:
        raise OctavoError(f'task: expected {", ".join(TASKS)}, received "{name}"{did_you_mean(name, TASKS)}')
    return TASKS[name]


def task_for(spec: Spec, base: Path) -> Task[Any]:
    """The task of a resolved spec. `base` is where a decoder of the user's own is looked for."""
    return task_type(spec.task)(spec, base)


def metrics() -> dict[str, Metric]:
    """Every task's metrics and the user's own, by name."""
    return {metric.name: metric for task in TASKS.values() for metric in task.metrics()} | {OWN.name: OWN}


def headline_metrics() -> list[Metric]:
    """Those that the gate judges and versions are ranked by, starting with the ones that need labels."""
    with_labels = [metric for task in TASKS.values() for metric in task.with_labels]
    against_float = [metric for task in TASKS.values() for metric in task.against_float]
    return list(dict.fromkeys([*with_labels, *against_float]))


def metric_named(name: str) -> Metric:
    """A stored result may name a metric that this release lacks, which is then shown under its bare name."""
    return metrics().get(name) or Metric(name, words=name, unit="")
