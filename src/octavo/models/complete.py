"""Fills in what a spec leaves out: from the file's metadata, then its publisher, then the graph."""

import ast
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octavo.config.spec import Preprocess, Spec
from octavo.core.arrays import Outputs
from octavo.core.errors import OctavoError
from octavo.datasets.labels.names import read_alphabet, read_names
from octavo.graph.adapt import Facts
from octavo.graph.metadata import Metadata
from octavo.sources.fetch import fetch
from octavo.tasks import TASKS, task_named
from octavo.tasks.decoder import is_own
from octavo.tasks.recogniser import ModelInfo
from octavo.tasks.text import PADDLE_ALPHABET, PADDLE_SIZE

log = logging.getLogger(__name__)

_RESIZING = {"resize", "crop_fraction", "interpolation", "rounding"}
_NORMALISING = ("divide", "mean", "std")
_SCALING = ("channels", *_NORMALISING)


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
    if PADDLE_ALPHABET in properties:
        stated.setdefault("size", PADDLE_SIZE)
    same_task = known and spec.task in (None, known.task) and _may_read(known.task, spec.decode)
    inherited = {key: getattr(known, key) for key in ("task", "decode", "classes", "anchors")} if same_task else {}
    inherited["classes"] = inherited.get("classes") or (known and known.classes) or _names(properties)
    update: dict[str, Any] = {key: value for key, value in inherited.items() if getattr(spec, key) is None}
    if metadata and same_task and spec.decode in (None, metadata.decode) and not spec.reading.outputs:
        update["reading"] = metadata.reading.model_copy(update=spec.reading.model_dump(exclude_defaults=True))
    if defaults:
        update["labels"] = spec.labels.over(defaults.labels)
    return spec.model_copy(update=update | {"preprocess": Preprocess(**stated | typed)})


def describe(
    spec: Spec, typed: Spec, facts: Facts, trial: Outputs, properties: Mapping[str, str], base: Path
) -> tuple[Spec, ModelInfo]:
    """The spec with its class names read, and what the model shows of itself. It gave the outputs `trial`."""
    size = _size(spec, typed, facts) if facts.takes_image else None
    anchors = typed.anchors or facts.anchors or spec.anchors
    model = ModelInfo(
        size, trial, anchors, properties, facts.operators, None, facts.batch, facts.last_operators, facts.likeness
    )
    classes = spec.classes
    if isinstance(classes, str):
        classes = (read_alphabet if _has_alphabet(spec.task, model) else read_names)(fetch(classes, base))
    model = replace(model, classes=len(classes or ()) or None)
    # A stored reading is void where the model has since been cut, or its outputs renamed.
    reading = spec.reading if set(spec.reading.outputs) <= set(trial) else typed.reading
    return spec.model_copy(update={"classes": classes, "reading": reading}), model


def complete(spec: Spec, model: ModelInfo, facts: Facts, quantized: bool, arrays: bool) -> tuple[Spec, list[str]]:
    """With its task, decoder and preprocessing, and a line for each thing that had to be assumed.

    A quantized file's values may be ruined, so they are no reason to refuse it.
    """
    name, decode = spec.task or _choose_task(spec.decode, model), spec.decode
    notes = [] if spec.task or spec.decode else [f"task={name}"]
    task = task_named(name)
    if task.needs_image and model.size is None:
        raise OctavoError(f'task: {name} finds places in an image, and this model takes none. Set "task: generic".')
    trusts_values = model.stated_task or not (quantized or spec.reading.form or spec.reading.scores)
    if trusts_values and not is_own(decode) and (objection := task.recogniser.objection(model)):
        raise OctavoError(f"task: {name} would misread this model. {objection}")
    if decode is None and (decode := task.recogniser.default_decoder(model)):
        notes.append(f"decode={decode}")
    if decode is None and None not in task.decoders and (doubt := task.recogniser.doubt(model)):
        raise OctavoError(f"decode: Octavo can't tell this model's decoder. {doubt}")
    preprocess = Preprocess()
    if model.size:
        usual = task.recogniser.default_preprocessing(decode, model)
        preprocess, guessed = _preprocess(spec.preprocess, usual, model.size, facts)
        notes += [] if arrays else guessed  # arrays are fed as they are
    anchors = model.anchors if task.uses_anchors else spec.anchors
    return spec.model_copy(update={"task": name, "decode": decode, "preprocess": preprocess, "anchors": anchors}), notes


def _has_alphabet(task: str | None, model: ModelInfo) -> bool:
    if task:
        return task_named(task).has_alphabet
    return any(each.has_alphabet and each.recogniser.recognises(model) for each in TASKS.values())


def _owners(decoder: str | None) -> list[str]:
    """The tasks that have this built-in decoder."""
    return [name for name, task in TASKS.items() if decoder and decoder in task.decoders]


def _may_read(task: str | None, decoder: str | None) -> bool:
    return task in _owners(decoder) or not _owners(decoder)


def _choose_task(decoder: str | None, model: ModelInfo) -> str:
    """What the file says, or else the last task that knows the model, or else the one for a model of no known task."""
    *others, last = TASKS
    if not (candidates := _owners(decoder) if decoder else list(TASKS)):
        raise OctavoError(f'task: "decode: {decoder}" needs one. Add "task:" with {", ".join(others)} or {last}.')
    if known := [name for name in candidates if TASKS[name].recogniser.recognises(model)]:
        return model.stated_task if model.stated_task in known else known[-1]
    if decoder:
        return candidates[0]
    for doubt in filter(None, (task.recogniser.doubt(model) for task in TASKS.values())):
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
    dropped = set(_SCALING) if given.keys() & _SCALING else set()
    dropped |= {"align", "crop_fraction"} if "resize" in given else set()
    usual = {key: value for key, value in usual.items() if key not in dropped}
    if facts.normalises and not facts.pixels:
        usual = {key: value for key, value in usual.items() if key not in _NORMALISING}
        if facts.normalises == "pixels" and not given.keys() & _NORMALISING:
            usual["divide"] = 1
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
    _warn_of_double_scaling(settings, facts)
    resizing = ["resize", *(["crop_fraction"] if resize == "center_crop" else usual.keys() & {"align"})]
    unsaid = [] if "resize" in given else resizing
    # Whoever gives any of the scaling has thought about the rest of it.
    unsaid += [] if given.keys() & _SCALING or facts.pixels else _SCALING
    return settings, [f"preprocess.{key}={getattr(settings, key)}" for key in unsaid if key not in given]


def _warn_of_double_scaling(settings: Preprocess, facts: Facts) -> None:
    divide = 1 if facts.normalises == "pixels" else 255
    is_scaled = np.any(settings.mean) or not np.allclose(settings.divide * np.array(settings.std), divide, rtol=0.01)
    if facts.normalises and is_scaled and not facts.pixels:
        log.warning(
            "The graph already normalises its input, and `preprocess` does so again. Unless you mean that, set "
            "preprocess.divide=%d, with a mean of 0 and a std of 1.",
            divide,
        )


def _names(properties: Mapping[str, str]) -> tuple[str, ...] | None:
    """Ultralytics and others write class names as a Python list or dict, and PaddleOCR a character a line."""
    if alphabet := properties.get(PADDLE_ALPHABET):
        return tuple(alphabet.removesuffix("\n").split("\n"))
    names = next(filter(None, (_literal(properties.get(key)) for key in ("names", "classes", "labels"))), None)
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index), index)) for index in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) else None


def _literal(text: str | None) -> Any:
    try:
        return ast.literal_eval(text or "None")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
