"""The nodes of ONNX Runtime's optimized graph, as its profiler sees them run."""

import errno
import json
import math
import os
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from octavo.core.scratch import scratch_folder
from octavo.runtimes.base import Feed, Kernel, Options
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.ort.runner import OrtRunner

CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast"}
Shape = tuple[int, ...]


def kernels(path: Path, feed: Feed | None, threads: int, warmups: int, runs: int) -> list[Kernel]:
    """The nodes in the order of execution. Without a feed, on random inputs with free sizes set to 1."""
    timed = _record(path, feed, threads, warmups + runs, prepack=True)
    # Weights that a kernel has packed are missing from the trace, so their shapes take a run without packing.
    shaped = _record(path, feed, threads, 1, prepack=False)
    nodes = []
    for node, events in timed.items():
        details = shaped.get(node, events)[0]["args"]
        calls = len(events) / (warmups + runs)  # more than 1 in a loop's body
        ms = median(event["dur"] for event in events[int(warmups * calls) :]) * calls / 1e3
        inputs, outputs = details.get("input_type_shape", []), details.get("output_type_shape", [])
        op, dtype = details["op_name"], next(iter(inputs[0])) if inputs else ""
        # The dynamic operators take floats, and quantize them themselves.
        integer = op not in CONVERSIONS and (op.startswith("DynamicQuantize") or dtype in ("uint8", "int8"))
        if op not in ("If", "Loop", "Scan"):  # their time is that of the nodes in their bodies
            nodes.append(Kernel(op, integer, _macs(op, _shapes(inputs), _shapes(outputs)), ms))
    return nodes


def _macs(op: str, inputs: tuple[Shape, ...], outputs: tuple[Shape, ...]) -> int:
    if not inputs or not outputs:
        return 0
    source, result = inputs[0], outputs[0]
    if "Conv" in op:
        weights = inputs[3 if op == "QLinearConv" else 1]
        return math.prod(source if "Transpose" in op else result) * math.prod(weights[1:])
    if "Gemm" in op or op == "FusedMatMul":  # the first operand may be transposed
        return math.prod(result) * math.prod(source[-2:]) // max(math.prod(result[-2:-1]), 1)
    return math.prod(result) * source[-1] if "MatMul" in op else 0


def _shapes(tensors: list[dict[str, list[int]]]) -> tuple[Shape, ...]:
    return tuple(tuple(shape) for tensor in tensors for shape in tensor.values())


def _record(path: Path, feed: Feed | None, threads: int, runs: int, prepack: bool) -> dict[tuple[str, str], list[Any]]:
    options = Options(threads=threads, for_timing=True)
    with (
        scratch_folder() as folder,
        OrtRunner(path, options, profile_to=folder / "trace", prepack=prepack) as runner,
    ):
        runner.time(feed or random_feed(runner.inputs), runs)
        trace = Path(runner.session.end_profiling()).read_bytes()
        if not trace.rstrip().endswith(b"]"):  # the runtime says nothing when its disk fills up
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        events = json.loads(trace)
    nodes = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            nodes[event["name"].removesuffix("_kernel_time"), event["args"]["node_index"]].append(event)
    return nodes
