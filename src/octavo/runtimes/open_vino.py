"""OpenVINO's CPU plug-in. It comes with the `openvino` extra.

It chooses the precision of float layers itself, as in any other program: bf16 on the CPUs that have that type.
"""

import logging
import os
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.core.parallel import cores
from octavo.runtimes.base import CannotRun, Feed, Kernel, Options, Port, RefusedInput, Runner, Runtime
from octavo.runtimes.feeds import describe, random_feed

log = logging.getLogger(__name__)

MOST_SHAPES = 4  # that are compiled for; any others run on a model whose sizes are left free


@cache
def _library() -> Any:
    with patch.dict(os.environ, CI="true"):  # its switch for telemetry, which it reads while it is imported
        import openvino
    return openvino


class OpenVinoRunner(Runner):
    runtime = "openvino"

    def __init__(self, path: Path, options: Options, *, profiled: bool = False) -> None:
        if (options.device or "cpu").lower() != "cpu":
            raise OctavoError(f'device: Octavo runs OpenVINO on the CPU, received "{options.device}". Leave it out.')
        self.path, self.device, self.threads = path, "CPU", options.threads or cores()
        self._core, self._lock = _library().Core(), threading.Lock()
        self._settings = {
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiled,
        }
        self._compiled: dict[object, Any] = {}
        self._requests: dict[object, Any] = {}
        try:
            self._model = self._core.read_model(path.read_bytes())
            self.inputs = tuple(map(_port, self._model.inputs))
            self.outputs = tuple(map(_port, self._model.outputs))
        except RuntimeError as error:
            raise CannotRun(f"OpenVINO could not load {path.name}: {_reason(error)}.") from error
        log.debug("%s: OpenVINO %s, %d threads", path.name, _library().get_version(), self.threads)

    def request(self, feed: Feed) -> Any:
        """This thread's own, of a model compiled for the feed's shapes. That is far faster than one with free sizes."""
        with self._lock:
            shapes: object = tuple(x.shape for x in feed.values())
            if shapes not in self._compiled and len(self._compiled) >= MOST_SHAPES:
                shapes = None
            if shapes not in self._compiled:
                model = self._model.clone()
                if shapes:
                    model.reshape({name: list(x.shape) for name, x in feed.items()})
                self._compiled[shapes] = self._core.compile_model(model, "CPU", self._settings)
                self.float_type = self._compiled[shapes].get_property("INFERENCE_PRECISION_HINT").get_type_name()
            if (key := (shapes, threading.get_ident())) not in self._requests:
                self._requests[key] = self._compiled[shapes].create_infer_request()
            return self._requests[key]

    def run(self, feed: Feed) -> list[Array]:
        try:
            return list(self.request(feed).infer(dict(feed), share_inputs=True).to_tuple())
        except RuntimeError as error:
            given = ", ".join(f"{name} of {describe(value.shape)}" for name, value in feed.items())
            raise RefusedInput(f"OpenVINO could not run {self.path.name} on {given}: {_reason(error)}.") from error

    def close(self) -> None:
        self._requests.clear()
        self._compiled.clear()


def _port(port: Any) -> Port:
    sizes = port.get_partial_shape()
    shape = tuple(size.get_length() if size.is_static else None for size in sizes) if sizes.rank.is_static else ()
    return Port(port.get_any_name(), np.dtype(port.get_element_type().to_dtype()), shape)


def _reason(error: RuntimeError) -> str:
    """The error's text without the lines that only name its C++ sources."""
    lines = [line.strip() for line in str(error).splitlines() if ".cpp:" not in line and ".hpp:" not in line]
    return " ".join(filter(None, lines))[:400].rstrip(".")


def kernels(path: Path, feed: Feed | None, threads: int, warmups: int, runs: int) -> list[Kernel]:
    with OpenVinoRunner(path, Options(threads=threads), profiled=True) as runner:
        runner.time(feed := feed or random_feed(runner.inputs), warmups + runs)
        request = runner.request(feed)
        times = {step.node_name: step.real_time.total_seconds() * 1e3 for step in request.profiling_info}  # the means
        found = []
        for node in request.get_compiled_model().get_runtime_model().get_ordered_ops():
            facts = {key: value.astype(str) for key, value in node.get_rt_info().items()}
            if (op := facts["layerType"]) not in ("Input", "Output", "Const"):
                integer = facts["runtimePrecision"].lower() in ("u8", "i8")
                found.append(Kernel(op, integer, _macs(op, node), times.get(node.get_friendly_name(), 0)))
        return found


def _macs(op: str, node: Any) -> int:
    shapes = [port.get_partial_shape() for port in (*node.inputs(), *node.outputs())]
    if op not in ("Convolution", "FullyConnected", "MatMul") or not all(shape.is_static for shape in shapes):
        return 0
    source, weights, result = (list(shapes[at].to_shape()) for at in (0, 1, -1))
    each = np.prod(weights) // result[1] if op == "Convolution" else source[-1]
    return int(np.prod(result) * each)


RUNTIME = Runtime(
    name=OpenVinoRunner.runtime,
    title="OpenVINO",
    libraries=("openvino",),
    load=OpenVinoRunner,
    profile=kernels,
    thread_safe=True,
    is_installed=lambda: find_spec("openvino") is not None,
    runs_on_hosts=True,
)
