"""What a stage's output depends on beside its parameters: its code, its libraries and the user's files."""

from functools import cache
from pathlib import Path
from typing import Any

from octavo.config.spec import Spec
from octavo.pipeline import code_hashes, data_hashes
from octavo.pipeline.workspace import Workspace
from octavo.sources.cache import library_version
from octavo.sources.fetch import fetch
from octavo.sources.kinds import kind

PACKAGE = Path(__file__).resolve().parents[1]

_PIXELS = ("numpy", "pillow")
_GRAPHS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript")
MODEL_LIBRARIES = ("torchvision", "timm", "transformers")
# A stage that takes a runtime depends on that runtime's libraries too.
LIBRARIES: dict[str, tuple[str, ...]] = {
    "data": _PIXELS,
    "train": (*_PIXELS, "torch"),
    "fetch": (*_GRAPHS, "torch", *MODEL_LIBRARIES),
    "export": _GRAPHS,
    "calibrate": (*_PIXELS, *_GRAPHS),
    "quantize": (*_PIXELS, *_GRAPHS, "scipy"),
    "evaluate": (*_PIXELS, "scipy", "faster-coco-eval"),
    "benchmark": (),
    "report": ("scipy", "jinja2", "matplotlib"),
}

_SETTINGS = ("config", "pipeline/context.py", "pipeline/stages/per_model.py")
_RUNNING = (*_SETTINGS, "datasets", "graph", "models", "runtimes", "targets")
_SCORING = (*_RUNNING, "measure", "metrics", "tasks")
# The files and folders of Octavo that shape each stage's output. A test traces the stages, and holds them to this.
# Training can take hours, so it names only what makes its pixels and its weights.
CODE: dict[str, tuple[str, ...]] = {
    "data": (*_SETTINGS, "datasets", "jobs/data.py"),
    "train": ("datasets/images", "jobs/train.py", "pytorch/factory.py", "pytorch/shape.py", "pytorch/training.py"),
    "fetch": (*_RUNNING, "metrics", "pytorch", "sources", "tasks"),
    "export": (*_RUNNING, "jobs/export.py"),
    "calibrate": (*_RUNNING, "jobs/calibrate.py", "quantizer", "tasks"),
    "quantize": (*_SCORING, "gate", "jobs/calibrate.py", "jobs/quantize.py", "quantizer"),
    "evaluate": (*_SCORING, "jobs/evaluate.py", "quantizer/backends/litert"),
    "benchmark": (*_RUNNING, "jobs/benchmark.py", "measure", "metrics", "quantizer/backends/litert"),
    "report": (*_SCORING, "gate", "jobs", "pipeline", "report"),
}


def stamp(stage: str, *libraries: str, **inputs: object) -> dict[str, Any]:
    versions = {library: library_version(library) for library in (*LIBRARIES[stage], *libraries)}
    return {**inputs, "code": hash_code(stage), "libraries": versions}


def code_files(stage: str) -> list[Path]:
    named = [PACKAGE / name for name in CODE[stage]]
    found = (path for each in named for path in (each.rglob("*") if each.is_dir() else [each]))
    return sorted(path for path in found if path.suffix in (".py", ".html", ".css", ".js", ".txt"))


@cache
def hash_code(stage: str) -> str:
    return code_hashes.digest(set(code_files(stage)), (PACKAGE,))


def factory_libraries(workspace: Workspace, spec: Spec) -> list[str]:
    """The model libraries that a factory's code names. An upgrade of any other leaves its training alone."""
    if kind(spec.source, workspace.root) != "factory":
        return []
    files, _ = code_hashes.users_files(spec.source, workspace.code_folders)
    code = b" ".join([spec.source.encode(), *(path.read_bytes() for path in files)])
    return [library for library in MODEL_LIBRARIES if library.encode() in code]


def hash_source(workspace: Workspace, spec: Spec) -> str | None:
    """None for a remote source, which its name pins until the user changes it or its `sha256`."""
    match kind(spec.source, workspace.root):
        case "factory":
            return code_hashes.users(spec.source, workspace.code_folders)
        case "file":
            return data_hashes.of_model(fetch(spec.source, workspace.root))
    return None
