"""Octavo: smaller, faster vision models, and the evidence of what that cost.

Each function does what the command of its name does. A model is a spec file, an ONNX path, a URL, `hf://owner/repo`,
a catalog name or `models:/NAME@alias`, and `overrides` are the command's `-S key=value` strings. Bad input raises
`OctavoError`. Notices go to the "octavo" logger. Nothing heavy is imported until it is used.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.core.caller import callers_state_kept
from octavo.core.errors import OctavoError

if TYPE_CHECKING:
    from octavo.commands.bench import bench
    from octavo.commands.evaluate import Evaluated, evaluate
    from octavo.commands.predict import predict
    from octavo.commands.quantize import quantize
    from octavo.commands.race import race
    from octavo.jobs.export import Exported
    from octavo.measure.race import Race
    from octavo.measure.result import Result, Verdict
    from octavo.measure.timing import Timing, Untimed
    from octavo.metrics.statistics import Estimate
    from octavo.tasks.prediction import Prediction
    from octavo.tracking.registry.pull import Pulled

# ONNX Runtime reports its use to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Estimate",
    "Evaluated",
    "Exported",
    "OctavoError",
    "Prediction",
    "Pulled",
    "Race",
    "Result",
    "Timing",
    "Untimed",
    "Verdict",
    "bench",
    "evaluate",
    "export",
    "load",
    "predict",
    "pull",
    "quantize",
    "race",
]

_HOMES = {
    "Estimate": "metrics.statistics",
    "Evaluated": "commands.evaluate",
    "Exported": "jobs.export",
    "Prediction": "tasks.prediction",
    "Pulled": "tracking.registry.pull",
    "Race": "measure.race",
    "Result": "measure.result",
    "Timing": "measure.timing",
    "Untimed": "measure.timing",
    "Verdict": "measure.result",
    "bench": "commands.bench",
    "evaluate": "commands.evaluate",
    "predict": "commands.predict",
    "quantize": "commands.quantize",
    "race": "commands.race",
}


@callers_state_kept()
def export(model: str | Path, out: str | Path, *, overrides: Sequence[str] = ()) -> Exported:
    """Writes the checked float32 model as one ONNX file."""
    from octavo.commands.destination import MODEL, check_destination
    from octavo.jobs.export import export
    from octavo.models.resolve import resolve

    resolved = resolve(model, overrides, images=False, own_data=True)
    check_destination(Path(out), MODEL, [model, *resolved.files])
    return export(resolved, Path(out))


@callers_state_kept()
def load(
    model: str | Path, *, overrides: Sequence[str] = ()
) -> Callable[[str | Path | Sequence[str | Path]], list[Prediction]]:
    """A function that answers for images as `predict` does, and keeps the model loaded between calls."""
    from octavo.commands.opening import open_predictor
    from octavo.commands.predict import for_images
    from octavo.models.resolve import resolve

    predictor = open_predictor(resolve(model, overrides))
    return lambda images: for_images(predictor, [images] if isinstance(images, str | Path) else images)


@callers_state_kept()
def pull(reference: str, out: str | Path, *, tracking_uri: str | None = None) -> Pulled:
    """Writes a registered model as one file: `NAME` (its champion), `NAME@alias` or `NAME/version`."""
    from octavo.commands.destination import MODEL, check_destination
    from octavo.tracking.registry.pull import pull

    check_destination(Path(out), MODEL)
    return pull(reference, out, tracking_uri)


if not TYPE_CHECKING:  # so that a type checker still knows a misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'octavo' has no attribute '{name}'")
        with callers_state_kept():
            return getattr(import_module(f"octavo.{_HOMES[name]}"), name)
