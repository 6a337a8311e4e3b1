"""The nodes of ONNX Runtime's optimized graph, as its profiler sees them run."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime as ort

from octavo.runtimes.base import Feed, Options
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.ort import OrtRunner

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Step:
    """A node. `dtype` is that of its first input, and `ms` its median time in one run of the model."""

    name: str
    op: str
    dtype: str
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    ms: float


def trace(path: Path, feed: Feed | None, threads: int, warmups: int, runs: int) -> list[Step]:
    """The steps in the order of execution. Without a feed, on random inputs with free sizes set to 1."""
    timed = _record(path, feed, threads, warmups + runs, prepack=True)
    # Weights that a kernel has packed are missing from the trace, so their shapes take a run without packing.
    shaped = _record(path, feed, threads, 1, prepack=False)
    steps = []
    for node, events in timed.items():
        details = shaped.get(node, events)[0]["args"]
        calls = len(events) / (warmups + runs)  # more than 1 in a loop's body
        durations = [event["dur"] for event in events[int(warmups * calls) :]]
        inputs, outputs = details.get("input_type_shape", []), details.get("output_type_shape", [])
        dtype = next(iter(inputs[0])) if inputs else ""
        steps.append(
            Step(node[0], details["op_name"], dtype, _shapes(inputs), _shapes(outputs), median(durations) * calls / 1e3)
        )
    return steps


def _shapes(tensors: list[dict[str, list[int]]]) -> tuple[Shape, ...]:
    return tuple(tuple(shape) for tensor in tensors for shape in tensor.values())


def _record(path: Path, feed: Feed | None, threads: int, runs: int, prepack: bool) -> dict[tuple[str, str], list[Any]]:
    with TemporaryDirectory() as folder:
        settings = ort.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, str(Path(folder) / "trace")
        settings.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
        with OrtRunner(path, Options(threads=threads), settings) as runner:
            runner.time(feed or random_feed(runner.inputs), runs)
            events = json.loads(Path(runner.session.end_profiling()).read_bytes())
    nodes = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            nodes[event["name"].removesuffix("_kernel_time"), event["args"]["node_index"]].append(event)
    return nodes
