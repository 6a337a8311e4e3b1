"""Times models for `host.py`, on a machine that has Python, NumPy and a runtime, and no Octavo.

It is sent as text, and writes no file. Each request is a line of JSON, followed by as many bytes as its `size` says.
Each answer is one line of JSON after MARK, so that whatever a login prints does no harm. Boards often have an old
Python, so this keeps to what 3.8 reads.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MARK = "octavo-host: "
LIBRARY_SETTINGS = {"ORT_DISABLE_TELEMETRY": "1", "CI": "true"}  # no telemetry from ONNX Runtime, nor from OpenVINO


def describe_cpu() -> tuple[str, list[str]]:
    """Its name and its feature flags."""
    if platform.system() != "Linux":
        flags = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        return platform.processor(), [name for name, present in flags.items() if present]
    # NumPy doesn't look for AVX-VNNI, which Linux lists.
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    return fields.get("model name", ""), fields.get("flags", fields.get("Features", "")).split()


def _onnxruntime(library: Any, content: bytes, request: dict[str, Any], feed: Any) -> tuple[Callable[[], object], None]:
    options = library.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = request["threads"], 1, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider = next(name for name in library.get_available_providers() if _short(name) == request["device"])
    session = library.InferenceSession(content, options, providers=[(provider, request["options"])])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"it fell back from {provider} to {session.get_providers()[0]}")
    return lambda: session.run(None, feed), None


def _openvino(library: Any, content: bytes, request: dict[str, Any], feed: Any) -> tuple[Callable[[], object], str]:
    core = library.Core()
    model = core.read_model(content)
    model.reshape({name: list(x.shape) for name, x in feed.items()})
    settings = {"INFERENCE_NUM_THREADS": request["threads"], "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(model, "CPU", settings)
    loaded, precision = compiled.create_infer_request(), compiled.get_property("INFERENCE_PRECISION_HINT")
    return lambda: loaded.infer(feed, share_inputs=True), precision.get_type_name()


def _litert(_: Any, content: bytes, request: dict[str, Any], feed: Any) -> tuple[Callable[[], object], None]:
    module = importlib.import_module("ai_edge_litert.interpreter")
    lite = module.Interpreter(model_content=content, num_threads=request["threads"])
    lite.allocate_tensors()
    inputs, outputs = lite.get_input_details(), lite.get_output_details()

    def run() -> object:
        for each in inputs:
            lite.set_tensor(each["index"], feed[each["name"]])
        lite.invoke()
        return [lite.get_tensor(each["index"]) for each in outputs]

    return run, None


def _library(runtime: str) -> Any:
    return importlib.import_module({"litert": "ai_edge_litert"}.get(runtime, runtime))


# Each gives a function that runs the model once, and the precision that the runtime chose for float layers.
LOADERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "litert": _litert}


def _short(provider: str) -> str:
    return provider.replace("ExecutionProvider", "").lower()


class Worker:
    """Each method answers the request of its name."""

    def __init__(self) -> None:
        self._runs: dict[int, Callable[[], object]] = {}

    def hello(self, request: dict[str, Any], _: bytes) -> object:
        importlib.import_module("numpy")
        library, (name, flags) = _library(request["runtime"]), describe_cpu()
        return {
            "cpu": name,
            "features": flags,
            "architecture": platform.machine(),
            "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
            "system": platform.system(),
            "version": library.__version__,
            "devices": [_short(each) for each in getattr(library, "get_available_providers", lambda: ["cpu"])()],
        }

    def load(self, request: dict[str, Any], content: bytes) -> str | None:
        """The content is the model, and then its feed as an npz file. The answer is the float layers' precision."""
        arrays = importlib.import_module("numpy").load(io.BytesIO(content[request["model_size"] :]))
        feed = {name: arrays[f"arr_{index}"] for index, name in enumerate(request["inputs"])}
        runtime, model = request["runtime"], content[: request["model_size"]]
        run, precision = LOADERS[runtime](_library(runtime), model, request, feed)
        self._runs[request["number"]] = run
        run()
        return precision

    def time(self, request: dict[str, Any], _: bytes) -> object:
        run, laps = self._runs[request["number"]], []
        for _turn in range(request["runs"]):
            start = time.perf_counter()
            run()
            laps.append((time.perf_counter() - start) * 1e3)
        return laps

    def close(self, request: dict[str, Any], _: bytes) -> None:
        self._runs.pop(request["number"], None)


def serve() -> None:
    os.environ.update(LIBRARY_SETTINGS)
    worker, source = Worker(), sys.stdin.buffer
    for line in iter(source.readline, b""):
        request = json.loads(line)
        try:
            answer = {"result": getattr(worker, request["do"])(request, source.read(request["size"]))}
        except ImportError as error:
            answer = {"missing": error.name or str(error)}
        except Exception as error:  # a runtime's errors share no narrower base
            answer = {"error": str(error)}
        print("\n" + MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
