"""ONNX Runtime: `ort_runner` runs a file, and `ort_trace` profiles one."""

from octavo.runtimes import ort_trace
from octavo.runtimes.base import Runtime
from octavo.runtimes.ort_runner import OrtRunner, installed_providers

RUNTIME = Runtime(
    name=OrtRunner.runtime,
    title="ONNX Runtime",
    libraries=("onnxruntime",),
    load=OrtRunner,
    profile=ort_trace.kernels,
    thread_safe=True,
    runs_on_hosts=True,
    devices=installed_providers,
)
