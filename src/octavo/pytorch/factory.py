"""A module from a `module:function` or `file.py:function` source."""

import inspect
from pathlib import Path
from typing import Any

import torch

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.imports import load_function


def build(spec: Spec, base: Path, classes: int | None = None) -> torch.nn.Module:
    """Seeded, so that weights left at random are the same each time. `classes` goes to a factory that asks for it."""
    function = load_function(spec.source, base, "source")
    arguments: dict[str, Any] = {
        name: classes
        for name in ("classes", "num_classes")
        if classes and name in inspect.signature(function).parameters
    }
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(spec.train.seed if spec.train else 0)
            module = function(**arguments | spec.args)
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(
            f'source: calling {spec.source} failed: {type(error).__name__}: {error}. Check it, and its "args:".'
        ) from error
    if not isinstance(module, torch.nn.Module):
        raise OctavoError(
            f"source: expected {spec.source} to return a torch.nn.Module, received {type(module).__name__}."
        )
    return module.module if isinstance(module, torch.nn.DataParallel) else module
