"""Fills in what a spec leaves out: from the file's metadata, then its publisher, then the graph."""

import ast
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from octavo.config.spec import Preprocess, Spec
from octavo.core.errors import OctavoError
from octavo.datasets.names import read_names
from octavo.graph.adapt import Facts
from octavo.graph.metadata import Metadata
from octavo.sources.fetch import fetch

_TASKS = {
    **dict.fromkeys(("yolov5", "yolov7", "yolov8", "yolox"), "detect"),
    **dict.fromkeys(("openseeface", "points"), "landmarks"),
}
_RESIZING = {"resize", "crop_fraction", "interpolation"}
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
    same_task = known and spec.task in (None, known.task) and _TASKS.get(spec.decode or "", known.task) == known.task
    inherited = {key: getattr(known, key) for key in ("task", "decode", "classes", "anchors")} if same_task else {}
    inherited["classes"] = inherited.get("classes") or (known and known.classes) or _names(properties)
    update = {key: value for key, value in inherited.items() if getattr(spec, key) is None}
    return spec.model_copy(update=update | {"preprocess": Preprocess(**stated | typed)})


def complete(spec: Spec, typed: Spec, facts: Facts, base: Path) -> tuple[Spec, tuple[str, ...]]:
    """The whole spec of a model that runs on images, and a line for each thing that had to be assumed."""
    notes = []
    size = _size(spec, typed, facts)
    anchors = typed.anchors or facts.anchors or spec.anchors
    task, decode = spec.task or _TASKS.get(spec.decode or ""), spec.decode
    if task is None and decode:
        raise OctavoError(
            f'task: "decode: {decode}" needs one. Add "task:" with classify, detect, landmarks or generic.'
        )
    if decode is None and task in (None, "detect", "landmarks"):
        decode = "yolov5" if anchors and task != "landmarks" else _decoder(facts, size, task)
        notes += [f"decode={decode}"] if decode else []
    if task is None:
        scores = len(facts.outputs) == 1 and math.prod(facts.outputs[0][1:]) in facts.outputs[0][1:]
        task = _TASKS.get(decode or "") or ("classify" if scores and math.prod(facts.outputs[0][1:]) > 1 else "generic")
        notes.insert(0, f"task={task}")
    preprocess, guessed = _preprocess(spec.preprocess, task, size, facts)
    classes = read_names(fetch(spec.classes, base)) if isinstance(spec.classes, str) else spec.classes
    update = {"task": task, "decode": decode, "preprocess": preprocess, "classes": classes, "anchors": anchors}
    return spec.model_copy(update=update), (*notes, *guessed)


def _size(spec: Spec, typed: Spec, facts: Facts) -> tuple[int, int]:
    wanted = spec.preprocess.size or (0, 0)
    size = (facts.sides[0] or wanted[0], facts.sides[1] or wanted[1])
    if typed.preprocess.size not in (None, size):
        raise OctavoError(
            f"preprocess.size: the model takes height and width {list(size)}, received {list(wanted)}. "
            'Use its size, or change that with "shapes:".'
        )
    return size


def _preprocess(stated: Preprocess, task: str, size: tuple[int, int], facts: Facts) -> tuple[Preprocess, list[str]]:
    given = stated.model_dump(exclude_unset=True)
    resize = (
        "center_crop"
        if task == "classify" or "crop_fraction" in given
        else "letterbox"
        if task == "detect"
        else "stretch"
    )
    fitting = {"resize": resize, "channels": "gray" if facts.channels == 1 else "rgb"}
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


def _decoder(facts: Facts, size: tuple[int, int], task: str | None) -> str | None:
    """Known by the outputs' shapes: a YOLO has a row for each cell of its grids, or one for each anchor there."""
    shape = facts.outputs[0] if facts.outputs else ()
    if task == "landmarks":
        return "openseeface" if len(shape) == 4 and shape[1] % 3 == 0 and shape[2] > 1 else "points"
    for strides in ((8, 16, 32), (8, 16, 32, 64)):
        cells = sum(math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in strides)
        for decode, axis, rows in (("yolov5", 1, 3 * cells), ("yolox", 1, cells), ("yolov8", 2, cells)):
            if len(shape) == 3 and shape[axis] == rows:
                return decode
    return None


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
