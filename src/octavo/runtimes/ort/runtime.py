"""ONNX Runtime: `runner` runs a file, and `trace` profiles one."""

from octavo.runtimes.base import Runtime
from octavo.runtimes.ort import trace
from octavo.runtimes.ort.runner import OrtRunner, installed_providers

RUNTIME = Runtime(
    name=OrtRunner.runtime,
    title="ONNX Runtime",
    libraries=("onnxruntime",),
    load=OrtRunner,
    profile=trace.kernels,
    thread_safe=True,
    runs_on_hosts=True,
    devices=installed_providers,
)
