"""Reads and writes files of weights. Nothing in a checkpoint is ever run as code."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from octavo.core import signatures
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.pytorch import weights
from octavo.pytorch.weights import StateDict
from octavo.sources import pytorch_files

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net", "model_state", "weights", "params")
_DEEPEST = 4  # dicts within dicts; a pickle can also hold a dict that contains itself
_CLASSES = "octavo.classes"


@dataclass(frozen=True)
class Checkpoint:
    """A file's state dicts, the likeliest first. `classes` are known only for weights that were trained here."""

    path: Path
    state_dicts: tuple[StateDict, ...]
    classes: tuple[str, ...] | None = None

    @property
    def tensors(self) -> Mapping[str, torch.Tensor]:
        return self.state_dicts[0].tensors

    def load_into(self, module: torch.nn.Module) -> None:
        weights.load(self.state_dicts, module, self.path)


def read(path: Path) -> Checkpoint:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                classes = tuple(arrays[_CLASSES].tolist()) if _CLASSES in arrays else None
                tensors = {name: torch.from_numpy(arrays[name]) for name in arrays if name != _CLASSES}
                return Checkpoint(path, (StateDict("", tensors),), classes)
        content = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except Exception as error:  # each reader has errors of its own
        raise OctavoError(f"weights: {path} {_diagnosis(path, error)}") from error
    found = tuple(_state_dicts(content))
    if not any(state.tensors for state in found):
        raise OctavoError(f"weights: {path} {_diagnosis(path, None)}")
    return Checkpoint(path, found)


def write(module: torch.nn.Module, classes: Sequence[str], path: Path) -> None:
    arrays: dict[str, Any] = {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
    if classes:
        arrays[_CLASSES] = np.array(classes)
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


class _NoAttributes(dict[str, Any]):
    def update(self, *_: Any, **__: Any) -> None:
        """The loader restores an object's state by updating its `__dict__`. This discards that state."""


class _Placeholder:
    """Stands for any class or function that a checkpoint names, so that the real one is never imported or called.

    What it makes is an OrderedDict, since the loader will put the items of a pickled dict subclass into nothing else.
    """

    def __new__(cls, *_: object) -> Any:
        made: OrderedDict[Any, Any] = OrderedDict()
        made.__dict__ = _NoAttributes()
        return made


def _unpickled(path: Path) -> object:
    """Training checkpoints hold their settings as objects, beside the weights. Those are replaced by placeholders."""
    # PyTorch lists the classes only for its zip format. Before that, scripts kept their settings in a Namespace.
    names = _foreign_names(path) or ["argparse.Namespace"]
    with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _foreign_names(path: Path) -> list[str]:
    """The classes and functions in the file that the `weights_only` loader does not know."""
    return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if zipfile.is_zipfile(path) else []


def _state_dicts(content: object, keys: tuple[str, ...] = ()) -> Iterator[StateDict]:
    """Every state dict within `content`. Averaged weights in any other form are given as an empty one."""
    place = ".".join(keys)
    if isinstance(content, Mapping) and content and all(_is_state(*item) for item in content.items()):
        yield StateDict(place, content, getattr(content, "_metadata", None), weights.names_an_average(place))
    elif isinstance(content, Mapping) and content and len(keys) < _DEEPEST:
        ordered = [key for key in dict.fromkeys((*_USUAL_KEYS, *content)) if key in content and "optim" not in str(key)]
        # Lightning's WeightAveraging and MMEngine's EMAHook save the average itself as "state_dict".
        swapped = "current_model_state" in content or {"ema_state_dict", "message_hub"} <= content.keys()
        for key in ordered:
            for state in _state_dicts(content[key], (*keys, str(key))):
                yield state._replace(averaged=key == "state_dict") if swapped else state
    elif isinstance(content, Mapping | list) and weights.names_an_average(place):
        yield StateDict(place, {}, averaged=True)


def _is_state(name: object, value: object) -> bool:
    """Besides tensors, a state dict may hold whatever a module's `get_extra_state` returned."""
    return isinstance(name, str) and (isinstance(value, torch.Tensor) or name.endswith("_extra_state"))


def _diagnosis(path: Path, error: Exception | None) -> str:
    """Why a file gave no weights. Without an `error` it was read, but held none."""
    if not path.is_file():
        return "is a folder. Name the checkpoint's file."
    if path.stat().st_size < 1024 and path.read_bytes().startswith(signatures.LFS_POINTER):
        return 'is a Git LFS pointer. Run "git lfs pull" to get the weights themselves.'
    if program := pytorch_files.describe_program(path):
        return f"is {program}"
    save = "Save the weights alone, with torch.save(model.state_dict(), FILE)."
    objects = re.findall(r"GLOBAL (\S+)", str(error)) if error else _foreign_names(path)
    if objects:
        return f"holds code or objects ({objects[0]}), which Octavo does not unpickle. {save}"
    if error is None:
        return f"holds no state dict. {save}"
    if "WeightsUnpickler" in str(error) and zipfile.is_zipfile(path):
        return f"holds objects that Octavo does not unpickle. {save}"
    return "is cut off, damaged or no PyTorch checkpoint. Download or save it again."
