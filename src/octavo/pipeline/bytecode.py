"""Compiles the later stages' libraries on a spare core, while the first stages run. The Makefile starts it.

The Makefile installs without bytecode, since the pipeline imports only a small share of the installed modules.
Importing them is what tells which.
"""

import os
from contextlib import suppress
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
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
)


def is_compiled(package: str) -> bool:
    spec = find_spec(package)
    return not (spec and spec.origin) or Path(cache_from_source(spec.origin)).exists()


def main() -> None:
    parent = os.getppid()
    if cores() == 1 or is_compiled(MODULES[-1].partition(".")[0]):
        return
    with machine_lock():  # so that no benchmark runs beside it
        for name in MODULES:
            if os.getppid() != parent:  # the pipeline has failed, or was interrupted
                return
            with suppress(Exception):  # the stage that needs it says what is wrong
                import_module(name)


if __name__ == "__main__":
    main()
