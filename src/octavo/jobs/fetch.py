"""The fetch stage: a source to one ONNX file here, with its complete spec."""

import shutil
from pathlib import Path

from octavo.config.spec import Spec
from octavo.datasets.dataset import Dataset
from octavo.models.resolve import Resolved, resolve_spec


def fetch(spec: Spec, base: Path, name: str, out: Path, arrays: Dataset | None = None) -> Resolved:
    """Downloads the model or has PyTorch export it, and copies it to `out`. The spec's paths start at `base`."""
    resolved = resolve_spec(spec, base, name, arrays=arrays)
    shutil.copyfile(resolved.path, out)
    return resolved
