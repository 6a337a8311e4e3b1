"""Fills in what a spec leaves out: from the file's metadata, then its publisher, then the graph."""

import ast
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from octavo.config.spec import Preprocess, Spec
from octavo.core.arrays import Outputs
from octavo.core.errors import OctavoError
from octavo.datasets.labels.names import read_names
from octavo.graph.adapt import Facts
from octavo.graph.metadata import Metadata
from octavo.sources.fetch import fetch
from octavo.tasks import TASKS, task_named
from octavo.tasks.decoder import is_own
from octavo.tasks.recogniser import ModelInfo

log = logging.getLogger(__name__)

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
    same_task = known and spec.task in (None, known.task) and _may_read(known.task, spec.decode)
    inherited = {key: getattr(known, key) for key in ("task", "decode", "classes", "anchors")} if same_task else {}
    inherited["classes"] = inherited.get("classes") or (known and known.classes) or _names(properties)
    update = {key: value for key, value in inherited.items() if getattr(spec, key) is None}
    return spec.model_copy(update=update | {"preprocess": Preprocess(**stated | typed)})


def complete(
    spec: Spec, typed: Spec, facts: Facts, trial: Outputs, properties: Mapping[str, str], base: Path
) -> tuple[Spec, tuple[str, ...]]:
    """The whole spec of a model that gave the outputs `trial`, and a line for each thing that had to be assumed."""
    size = _size(spec, typed, facts) if facts.takes_image else None
    classes = read_names(fetch(spec.classes, base)) if isinstance(spec.classes, str) else spec.classes
    anchors = typed.anchors or facts.anchors or spec.anchors
    clues = ModelInfo(size, trial, anchors, properties, facts.operators, len(classes or ()) or None, facts.batch)
    task, decode = spec.task or _choose_task(spec.decode, clues), spec.decode
    notes = [] if spec.task or spec.decode else [f"task={task}"]
    owner = task_named(task)
    if owner.needs_image and size is None:
        raise OctavoError(f'task: {task} finds places in an image, and this model takes none. Set "task: generic".')
    if not is_own(decode) and (objection := owner.recogniser.objection(clues)):
        raise OctavoError(f"task: {task} would misread this model. {objection}")
    if decode is None and (decode := owner.recogniser.default_decoder(clues)):
        notes.append(f"decode={decode}")
    preprocess = Preprocess()
    if size:
        preprocess, guessed = _preprocess(
            spec.preprocess, owner.recogniser.default_preprocessing(decode, clues), size, facts
        )
        notes += guessed
    anchors = anchors if owner.uses_anchors else spec.anchors
    update = {"task": task, "decode": decode, "preprocess": preprocess, "classes": classes, "anchors": anchors}
    return spec.model_copy(update=update), tuple(notes)


def _owners(decoder: str | None) -> list[str]:
    """The tasks that have this built-in decoder."""
    return [name for name, task in TASKS.items() if decoder and decoder in task.decoders]


def _may_read(task: str | None, decoder: str | None) -> bool:
    return task in _owners(decoder) or not _owners(decoder)


def _choose_task(decoder: str | None, clues: ModelInfo) -> str:
    """What the file says, or else the last task that knows the model, or else the one for a model of no known task."""
    *others, last = TASKS
    if not (candidates := _owners(decoder) if decoder else list(TASKS)):
        raise OctavoError(f'task: "decode: {decoder}" needs one. Add "task:" with {", ".join(others)} or {last}.')
    if known := [name for name in candidates if TASKS[name].recogniser.recognises(clues)]:
        return clues.stated_task if clues.stated_task in known else known[-1]
    if decoder:
        return candidates[0]
    for doubt in filter(None, (task.recogniser.doubt(clues) for task in TASKS.values())):
        log.warning("Octavo can't tell this model's task. %s", doubt)
    return next(name for name, task in TASKS.items() if task is task_named(None))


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
    # A family's own preprocessing is taken whole or not at all, for the resizing and for the scaling.
    dropped = {
        *(_SCALING if given.keys() & _SCALING else ()),
        *(("align", "crop_fraction") if "resize" in given else ()),
    }
    usual = {key: value for key, value in usual.items() if key not in dropped}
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
    unsaid = (
        []
        if "resize" in given
        else ["resize", *(["crop_fraction"] if resize == "center_crop" else usual.keys() & {"align"})]
    )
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
