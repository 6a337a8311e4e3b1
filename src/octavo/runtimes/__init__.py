"""Loading and running a model, one module a runtime."""

from importlib import import_module
from pathlib import Path

from octavo.core.errors import OctavoError, did_you_mean
from octavo.runtimes.base import CannotRun, Feed, Options, Port, Runner

__all__ = ["RUNTIMES", "CannotRun", "Feed", "Port", "Runner", "check", "load"]

# Each module has `load(path, options) -> Runner`, and is imported only when it is asked for.
RUNTIMES = {
    "onnxruntime": "octavo.runtimes.ort",
    "tinygrad": "octavo.runtimes.tiny.runner",
}


def check(runtime: str) -> None:
    """Refuses a runtime that Octavo doesn't have."""
    if runtime not in RUNTIMES:
        raise OctavoError(
            f'runtime: expected {" or ".join(RUNTIMES)}, received "{runtime}"{did_you_mean(runtime, RUNTIMES)}'
        )


def load(
    path: Path,
    runtime: str = "onnxruntime",
    *,
    device: str | None = None,
    threads: int | None = None,
    beam: int = 0,
    time_limit_s: float | None = None,
) -> Runner:
    """Opens an ONNX file. Use the result as a context manager. `threads` left out means every core allowed."""
    check(runtime)
    runner: Runner = import_module(RUNTIMES[runtime]).load(Path(path), Options(device, threads, beam, time_limit_s))
    return runner
