"""What a stage's output depends on beside its parameters: its code, its libraries and the user's files."""

from functools import cache
from pathlib import Path
from typing import Any

from octavo.config.spec import Spec
from octavo.datasets.builtin import SCHEME
from octavo.pipeline import code_hashes, dag, data_hashes
from octavo.pipeline.workspace import Workspace
from octavo.sources.cache import library_version
from octavo.sources.fetch import fetch
from octavo.sources.kinds import kind

_IMAGES = ("numpy", "pillow")
_GRAPHS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript")
_TORCH = ("torch", "torchvision", "timm", "transformers")
# A stage that takes a runtime depends on that runtime's libraries too.
LIBRARIES: dict[str, tuple[str, ...]] = {
    "data": _IMAGES,
    "train": (*_IMAGES, *_TORCH),
    "fetch": (*_GRAPHS, *_TORCH),
    "export": _GRAPHS,
    "calibrate": (*_IMAGES, *_GRAPHS),
    "quantize": (*_IMAGES, *_GRAPHS, "scipy"),
    "evaluate": (*_IMAGES, "scipy", "faster-coco-eval"),
    "benchmark": (),
    "report": ("scipy", "jinja2", "matplotlib"),
}


def stamp(stage: str, *libraries: str, **inputs: object) -> dict[str, Any]:
    versions = {library: library_version(library) for library in (*LIBRARIES[stage], *libraries)}
    return {**inputs, "code": _code(stage), "libraries": versions}


def hash_source(workspace: Workspace, spec: Spec) -> str | None:
    """None for a remote source, which its name pins until the user changes it or its `sha256`."""
    match kind(spec.source, workspace.root):
        case "factory":
            return code_hashes.users(spec.source, workspace.code_folders)
        case "file":
            return data_hashes.of_model(fetch(spec.source, workspace.root))
    return None


def hash_file(base: Path, source: str) -> str | None:
    return data_hashes.of_files([fetch(source, base)]) if kind(source, base) == "file" else None


def hash_data(base: Path, source: str | None, sha256: str | None = None) -> str | None:
    if source is None or source.startswith(SCHEME) or kind(source) in ("url", "hub"):
        return None
    return data_hashes.of_images(source, base, sha256)


@cache
def _code(stage: str) -> str:
    return code_hashes.own(dag.stages()[stage].module)
