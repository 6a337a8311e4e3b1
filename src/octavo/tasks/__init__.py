"""What a model is for, one module a task: how it is recognised, decoded, scored, gated and drawn."""

from typing import Any

from octavo.core.errors import OctavoError, did_you_mean
from octavo.metrics.metric import Metric
from octavo.metrics.own_metric import OWN
from octavo.tasks.base import Task
from octavo.tasks.classify import CLASSIFY
from octavo.tasks.detection.detect import DETECT
from octavo.tasks.detection.pose import POSE
from octavo.tasks.detection.segment import SEGMENT
from octavo.tasks.embed import EMBED
from octavo.tasks.generic import GENERIC
from octavo.tasks.image import IMAGE
from octavo.tasks.landmarks import LANDMARKS
from octavo.tasks.semantic import SEMANTIC
from octavo.tasks.tags import TAGS
from octavo.tasks.text import TEXT

# By the value of `task`. Where several recognise a model, the last one takes it, so list a special case last.
TASKS: dict[str, Task[Any]] = {
    "classify": CLASSIFY,
    "detect": DETECT,
    "text": TEXT,
    "tags": TAGS,
    "segment": SEGMENT,
    "pose": POSE,
    "image": IMAGE,
    "semantic": SEMANTIC,
    "embed": EMBED,
    "landmarks": LANDMARKS,
    "generic": GENERIC,
}


def task_named(name: str | None) -> Task[Any]:
    """A model whose task isn't known is generic."""
    if name is None:
        return GENERIC
    if name not in TASKS:
        raise OctavoError(f'task: expected {", ".join(TASKS)}, received "{name}"{did_you_mean(name, TASKS)}')
    return TASKS[name]


def metrics() -> dict[str, Metric]:
    """Every task's metrics and the user's own, by name. Where tasks word one differently, the first one's hold."""
    found: dict[str, Metric] = {}
    for metric in (*(metric for task in TASKS.values() for metric in task.scoring.metrics()), OWN):
        found.setdefault(metric.name, metric)
    return found


def metric_named(name: str, task: str | None = None) -> Metric:
    """In that task's words, if given. A stored result may name a metric that this release lacks: it keeps its name."""
    own = {metric.name: metric for metric in TASKS[task].scoring.metrics()} if task in TASKS else {}
    return own.get(name) or metrics().get(name) or Metric(name, words=name, unit="")
