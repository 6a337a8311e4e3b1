"""Loading and running a model, one module a runtime."""

from importlib import import_module
from pathlib import Path

from octavo import targets
from octavo.core.errors import OctavoError, did_you_mean
from octavo.runtimes.base import CannotRun, Options, Runner, Runtime

# Each module has a `RUNTIME`, and is imported only when it is asked for.
RUNTIMES = {
    "onnxruntime": "octavo.runtimes.ort.runtime",
    "tinygrad": "octavo.runtimes.tiny.runner",
    "openvino": "octavo.runtimes.open_vino",
    "litert": "octavo.runtimes.litert.runner",
}
# What runs a file where neither the user nor a recipe names a runtime.
DEFAULT = targets.DEFAULT.runtime


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise OctavoError(f'runtime: expected {", ".join(RUNTIMES)}, received "{name}"{did_you_mean(name, RUNTIMES)}')
    runtime: Runtime = import_module(RUNTIMES[name]).RUNTIME
    return runtime


def installed(name: str) -> Runtime:
    """Refuses a runtime whose extra is missing, before any work is spent."""
    if not (runtime := runtime_named(name)).is_installed():
        raise OctavoError(f"{runtime.title} is not installed. Install it with: pip install {runtime.libraries[0]}")
    return runtime


def check_kind(path: Path, runtime: str) -> None:
    """Every runtime takes ONNX. A file of another kind has just one."""
    own = targets.for_file(path)
    if not own.is_onnx and runtime != own.runtime:
        raise CannotRun(f"{runtime_named(runtime).title} can't run a {own.suffix} file. Use --runtime {own.runtime}.")


def load(
    path: Path,
    runtime: str | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    beam: int = 0,
    target: targets.Target | None = None,
    for_timing: bool = False,
) -> Runner:
    """Opens a file, by default on the runtime of its kind. It is a context manager. `Options` has the keywords."""
    runtime = runtime or targets.for_file(Path(path)).runtime
    check_kind(Path(path), runtime)
    return installed(runtime).load(Path(path), Options(device, threads, beam, target, for_timing))
