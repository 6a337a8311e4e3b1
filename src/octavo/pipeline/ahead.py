"""Work of a first run that a spare core can do while the first stages run. The Makefile starts it.

The Makefile installs without bytecode, since the pipeline imports only a small share of the installed modules.
Importing them here compiles just those. No stage depends on any of this: each does what it finds undone.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from octavo.core.parallel import cores
from octavo.measure.timing import machine_lock

# In the order of the stages that need them. Octavo's own modules first turn their libraries' telemetry off.
MODULES = (
    "octavo.pytorch.exporter",
    "torch._dynamo",
    "timm",
    "torch.onnx._internal.exporter._core",
    "torch._functorch.aot_autograd",
    "onnxscript.function_libs.torch_lib.ops",
    "octavo.quantizer.build",
    "octavo.runtimes.tiny.model",
    "octavo.report.page",
    "octavo.jobs.publish",
)


def is_first_run() -> bool:
    """Whether the last stage's library has never been imported."""
    spec = find_spec("mlflow")
    return bool(spec and spec.origin and not Path(cache_from_source(spec.origin)).exists())


def create_local_store() -> None:
    """MLflow's migrations take seconds."""
    from octavo.tracking.store.client import open_store
    from octavo.tracking.store.location import locate

    if (location := locate()).file:
        with open_store(location, create=True):
            pass


def main() -> None:
    parent = os.getppid()
    if cores() == 1 or not is_first_run():
        return
    imports: list[Callable[[], object]] = [partial(import_module, name) for name in MODULES]
    with machine_lock():  # so that no benchmark runs beside it
        for work in (*imports, create_local_store):
            if os.getppid() != parent:  # the pipeline has failed, or was interrupted
                return
            with suppress(Exception):  # the stage that needs it says what is wrong
                work()


if __name__ == "__main__":
    main()
