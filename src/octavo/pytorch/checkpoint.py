"""Weights as people save them. Nothing in a checkpoint is ever run as code."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from octavo.core import signatures
from octavo.core.errors import OctavoError
from octavo.core.files import atomic

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "model_state", "weights", "params")
_PREFIX = re.compile(r"^((module|_orig_mod)\.)+")  # DataParallel's and torch.compile's
_CLASSES = "octavo.classes"


@dataclass(frozen=True)
class Checkpoint:
    """`classes` are known only for weights that were trained here."""

    path: Path
    tensors: Mapping[str, torch.Tensor]
    classes: tuple[str, ...] | None = None

    def load_into(self, module: torch.nn.Module) -> None:
        expected = module.state_dict()
        tensors = _renamed(self.tensors, expected)
        missing = [name for name in expected if name not in tensors and not name.endswith("num_batches_tracked")]
        extra = [name for name in tensors if name not in expected]
        faults = [f"it {how} {_first_few(names)}" for how, names in (("lacks", missing), ("adds", extra)) if names]
        faults += [
            f'"{name}" is {list(tensors[name].shape)} where the model has {list(tensor.shape)}'
            for name, tensor in expected.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ][:2]
        if faults:
            raise OctavoError(
                f"weights: {self.path} does not fit the model: {'; '.join(faults)}. Name the factory that it was "
                'trained with, as "source: file.py:function", and its "args:".'
            )
        module.load_state_dict(tensors, strict=False)


def read(path: Path) -> Checkpoint:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                classes = tuple(arrays[_CLASSES].tolist()) if _CLASSES in arrays else None
                return Checkpoint(path, {k: torch.from_numpy(arrays[k]) for k in arrays if k != _CLASSES}, classes)
        safetensors = path.suffix.lower() == ".safetensors"
        content = load_file(path) if safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each reader has errors of its own
        raise OctavoError(f"weights: {path} {_diagnosis(path, error)}") from error
    if (tensors := _unwrapped(content)) is None:
        raise OctavoError(f"weights: {path} holds no state dict. Save one with torch.save(model.state_dict(), FILE).")
    return Checkpoint(path, tensors)


def write(module: torch.nn.Module, classes: Sequence[str], path: Path) -> None:
    arrays: dict[str, Any] = {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
    if classes:
        arrays[_CLASSES] = np.array(classes)
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def _diagnosis(path: Path, error: Exception) -> str:
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(signatures.LFS_POINTER):
        return 'is a Git LFS pointer. Run "git lfs pull" to get the weights themselves.'
    if found := re.search(r"GLOBAL (\S+)|(TorchScript)", str(error)):
        return (
            f"holds code or objects ({found[1] or found[2]}), which Octavo does not unpickle. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE)."
        )
    return "is cut off, damaged or no PyTorch checkpoint. Download or save it again."


def _unwrapped(content: object) -> Mapping[str, torch.Tensor] | None:
    if not isinstance(content, Mapping) or not content:
        return None
    if all(isinstance(value, torch.Tensor) for value in content.values()):
        return content
    inner = (_unwrapped(content.get(key)) for key in (*_WRAPPERS, *content) if "optim" not in str(key))
    return next(filter(None, inner), None)


def _renamed(tensors: Mapping[str, torch.Tensor], expected: Mapping[str, Any]) -> Mapping[str, torch.Tensor]:
    """The same without the prefix that a wrapper added, such as Lightning's "model."."""
    bare = {_PREFIX.sub("", name): tensor for name, tensor in tensors.items()}
    shorter = {name.partition(".")[2]: tensor for name, tensor in bare.items()}
    return max(tensors, bare, shorter, key=lambda names: len(names.keys() & expected.keys()))


def _first_few(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")
