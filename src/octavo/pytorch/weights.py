"""Finds a module's weights among those of a checkpoint, and loads them."""

import logging
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from octavo.core.errors import OctavoError

log = logging.getLogger(__name__)

_AVERAGE = re.compile(r"(?i)(?<![a-z])(ema|swa|averaged|avg_model|model_avg)(?![a-z])")
_TRAINING_ONLY = re.compile(r"(?i)criteri|loss|metric|^n_averaged$")  # names of what sits beside a network in training
_COMPILED = re.compile(r"(?<![^.])_orig_mod(\.|$)")  # torch.compile's wrapper, which may be around any part


class StateDict(NamedTuple):
    """`place` is the keys that lead to it in the checkpoint. `versions` is PyTorch's `_metadata`, by submodule."""

    place: str
    tensors: Mapping[str, Any]
    versions: Mapping[str, Any] | None = None
    averaged: bool = False


def names_an_average(name: str) -> bool:
    """True of "state_dict_ema" and "swa_model", which hold a running average of the weights."""
    return bool(_AVERAGE.search(name))


def load(state_dicts: Sequence[StateDict], module: torch.nn.Module, path: Path) -> None:
    """Loads the set of weights that fits `module`. Averaged weights usually score better, so they are preferred."""
    expected = set(module.state_dict())
    found = _candidates(state_dicts, expected)
    faults = [_try_loading(part, module) for part in found]
    fitting = [part for part, fault in zip(found, faults, strict=True) if not fault]
    if not fitting:
        raise OctavoError(
            f"weights: {path} does not fit the model: {faults[0]}. Name the factory that it was trained with, as "
            '"source: file.py:function", and its "args:".'
        )
    chosen = next((part for part in fitting if part.averaged), fitting[0])
    if len(found) > 1:  # the trials have left other weights in the module
        _try_loading(chosen, module)

    if chosen.averaged:
        log.info('%s: took the averaged weights, from "%s".', path.name, chosen.place)
    elif unusable := next((state for state in (*found, *state_dicts) if state.averaged), None):
        log.warning('%s: took the raw weights, since "%s" is no state dict of the model.', path.name, unusable.place)
    elif len(fitting) > 1:
        log.warning(
            '%s: both "%s" and "%s" fit the model, and the first was taken. To use the other, save it alone.',
            *(path.name, chosen.place, fitting[1].place),
        )


def _candidates(state_dicts: Sequence[StateDict], expected: set[str]) -> list[StateDict]:
    """The sets of weights worth trying, those with most of the module's names first.

    Poor matches are left out, because even a failed trial runs the module's hooks, and those may rebuild its layers.
    """

    def shared_names(part: StateDict) -> int:
        return len(expected & part.tensors.keys())

    parts = sorted((part for state in state_dicts for part in _parts(state, expected)), key=shared_names, reverse=True)
    return [part for part in parts if shared_names(part) >= shared_names(parts[0]) / 2]


def _parts(state: StateDict, expected: set[str]) -> Iterator[StateDict]:
    """The state dict itself, and each part under a prefix, such as Lightning's "model.", that may be the network."""
    if not state.tensors:
        return
    yield _without_training_parts(state, expected)
    bare = state._replace(
        tensors={_COMPILED.sub("", name): tensor for name, tensor in state.tensors.items()},
        versions=state.versions and {_COMPILED.sub("", name).rstrip("."): v for name, v in state.versions.items()},
    )
    prefixes = dict.fromkeys(
        name[: dot.end()] for name in bare.tensors for dot in re.finditer(r"\.", name) if name[dot.end() :] in expected
    )
    if bare.tensors.keys() != state.tensors.keys():
        yield _without_training_parts(bare, expected)
    for prefix in prefixes:
        yield _without_training_parts(_under(bare, prefix), expected)


def _under(state: StateDict, prefix: str) -> StateDict:
    tensors = {name.removeprefix(prefix): value for name, value in state.tensors.items() if name.startswith(prefix)}
    versions = state.versions and {
        name[len(prefix) :]: value for name, value in state.versions.items() if f"{name}.".startswith(prefix)
    }
    place = f"{state.place}.{prefix}".strip(".")
    return StateDict(place, tensors, versions, state.averaged or names_an_average(prefix))


def _without_training_parts(state: StateDict, expected: set[str]) -> StateDict:
    """Drops a loss, a metric or an averaged copy that was a sibling of the network's own layers."""
    own = {name.partition(".")[0] for name in expected}
    siblings = {name.partition(".")[0] for name in state.tensors} - own
    dropped = {name for name in siblings if _TRAINING_ONLY.search(name) or names_an_average(name)}
    return state._replace(tensors={k: v for k, v in state.tensors.items() if k.partition(".")[0] not in dropped})


def _try_loading(state: StateDict, module: torch.nn.Module) -> str | None:
    """Loads `state`, or says why it does not fit. Only `load_state_dict` can tell, since its hooks may rename keys."""
    fault = _load(state.tensors, state.versions, module)
    if fault and not state.versions:
        # Safetensors and rebuilt dicts have lost their versions, and modules such as MNASNet insist on one.
        return _load(state.tensors, getattr(module.state_dict(), "_metadata", None), module) and fault
    return fault


def _load(tensors: Mapping[str, Any], versions: Mapping[str, Any] | None, module: torch.nn.Module) -> str | None:
    state: Any = OrderedDict(tensors)
    state._metadata = versions
    try:
        result = module.load_state_dict(state, strict=False)
    except Exception as error:  # a module's hooks may raise anything
        return _shape_faults(tensors, module) or " ".join(str(error).split())[:300].rstrip(".") or repr(error)
    missing = [name for name in result.missing_keys if not name.endswith("num_batches_tracked")]
    return _key_faults(missing, result.unexpected_keys) or None


def _shape_faults(tensors: Mapping[str, Any], module: torch.nn.Module) -> str:
    faults = [
        f'"{name}" is {list(tensors[name].shape)} where the model has {list(tensor.shape)}'
        for name, tensor in module.state_dict().items()
        if type(tensor) is torch.Tensor and name in tensors and tensors[name].shape != tensor.shape
    ]
    return "; ".join(faults[:2])


def _key_faults(missing: list[str], extra: list[str]) -> str:
    return "; ".join(f"it {verb} {_first_few(names)}" for verb, names in (("lacks", missing), ("adds", extra)) if names)


def _first_few(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")
