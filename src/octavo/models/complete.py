"""Fills in what a spec leaves out: from the file's metadata, then its publisher, then the graph."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from octavo.config.spec import Preprocess, Spec
from octavo.core.errors import OctavoError
from octavo.datasets.names import read_names
from octavo.graph.adapt import Facts
from octavo.graph.metadata import Metadata
from octavo.sources.fetch import fetch
from octavo.tasks import TASKS, task_type
from octavo.tasks.base import Clues

_RESIZING = {"resize", "crop_fraction", "interpolation", "rounding"}
_SCALING = ("channels", "divide", "mean", "std")


def inherit(spec: Spec, metadata: Metadata | None, defaults: Spec | None, properties: Mapping[str, str]) -> Spec:
    """Lays the user's spec over what the file or its publisher says. Preprocessing keeps track of the keys stated."""
    typed = spec.preprocess.model_dump(exclude_unset=True, exclude_none=True)
    known: Metadata | Spec | None = metadata or defaults
    stated = known.preprocess.model_dump(exclude_unset=True, exclude_none=True) if known else {}
    if "resize" in typed and not metadata:  # a publisher's resizing is taken whole or not at all
        stated = {key: value for key, value in stated.items() if key not in _RESIZING}
    size = _literal(properties.get("imgsz"))
    if isinstance(size, list) and len(size) == 2 and all(isinstance(side, int) and side > 0 for side in size):
        stated.setdefault("size", size)
    same_task = known and spec.task in (None, known.task) and _task_of(spec.decode, known.task) in (None, known.task)
    inherited = {key: getattr(known, key) for key in ("task", "decode", "classes", "anchors")} if same_task else {}
    inherited["classes"] = inherited.get("classes") or (known and known.classes) or _names(properties)
    update = {key: value for key, value in inherited.items() if getattr(spec, key) is None}
    return spec.model_copy(update=update | {"preprocess": Preprocess(**stated | typed)})


def complete(
    spec: Spec, typed: Spec, facts: Facts, properties: Mapping[str, str], base: Path
) -> tuple[Spec, tuple[str, ...]]:
    """The whole spec of a model that runs on images, and a line for each thing that had to be assumed."""
    notes = []
    size = _size(spec, typed, facts)
    anchors = typed.anchors or facts.anchors or spec.anchors
    clues = Clues(size, facts.outputs, anchors, properties)
    task, decode = spec.task or _task_of(spec.decode), spec.decode
    if task is None and decode:
        *others, last = TASKS
        raise OctavoError(f'task: "decode: {decode}" needs one. Add "task:" with {", ".join(others)} or {last}.')
    if task is None:
        task = _recognise(clues)
        notes.append(f"task={task}")
    owner = task_type(task)
    if decode is None and (decode := owner.default_decoder(clues)):
        notes.append(f"decode={decode}")
    if not owner.uses_anchors:
        anchors = spec.anchors
    preprocess, guessed = _preprocess(spec.preprocess, owner.default_preprocessing(decode), size, facts)
    classes = read_names(fetch(spec.classes, base)) if isinstance(spec.classes, str) else spec.classes
    update = {"task": task, "decode": decode, "preprocess": preprocess, "classes": classes, "anchors": anchors}
    return spec.model_copy(update=update), (*notes, *guessed)


def _task_of(decoder: str | None, preferred: str | None = None) -> str | None:
    """The task that a built-in decoder belongs to."""
    owners = [name for name, task in TASKS.items() if decoder in task.decoders]
    return preferred if preferred in owners else next(iter(owners), None)


def _recognise(clues: Clues) -> str:
    """The last task that knows the model, or else the one for a model of no known task."""
    known = [name for name, task in TASKS.items() if task.recognises(clues)]
    return known[-1] if known else next(name for name, task in TASKS.items() if task is task_type(None))


def _size(spec: Spec, typed: Spec, facts: Facts) -> tuple[int, int]:
    wanted = spec.preprocess.size or (0, 0)
    size = (facts.sides[0] or wanted[0], facts.sides[1] or wanted[1])
    if typed.preprocess.size not in (None, size):
        raise OctavoError(
            f"preprocess.size: the model takes height and width {list(size)}, received {list(wanted)}. "
            'Use its size, or change that with "shapes:".'
        )
    return size


def _preprocess(
    stated: Preprocess, usual: dict[str, Any], size: tuple[int, int], facts: Facts
) -> tuple[Preprocess, list[str]]:
    given = stated.model_dump(exclude_unset=True)
    resize = "center_crop" if "crop_fraction" in given else usual["resize"]
    channels_taken = "gray" if facts.channels == 1 else usual.get("channels", "rgb")
    fitting = usual | {"resize": resize, "channels": channels_taken}
    settings = Preprocess.model_validate(Preprocess().model_dump() | fitting | given | {"size": size})
    channels = 1 if settings.channels == "gray" else 3
    if facts.channels not in (None, channels) and not facts.pixels:
        raise OctavoError(
            f'preprocess.channels: the model takes {facts.channels}, and "{settings.channels}" makes {channels}. '
            f"Use {fitting['channels']}."
        )
    for key, value in (("mean", settings.mean), ("std", settings.std)):
        if isinstance(value, tuple) and len(value) not in (1, channels):
            raise OctavoError(
                f"preprocess.{key}: expected one number, or one a channel ({channels}), received {list(value)}."
            )
    # Whoever gives any of the scaling has thought about the rest of it.
    unsaid = [] if "resize" in given else ["resize", *(["crop_fraction"] if resize == "center_crop" else [])]
    unsaid += [] if given.keys() & _SCALING or facts.pixels else _SCALING
    return settings, [f"preprocess.{key}={getattr(settings, key)}" for key in unsaid if key not in given]


def _names(properties: Mapping[str, str]) -> tuple[str, ...] | None:
    """Ultralytics and others write class names as a Python list or dict."""
    names = next(filter(None, (_literal(properties.get(key)) for key in ("names", "classes", "labels"))), None)
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index), index)) for index in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) else None


def _literal(text: str | None) -> Any:
    try:
        return ast.literal_eval(text or "None")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
