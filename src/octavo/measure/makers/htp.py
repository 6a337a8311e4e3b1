"""Qualcomm's HTP back end, which its x86 build emulates. With CPU fallback off, it takes a file whole or not at all."""

from pathlib import Path

import numpy as np
import onnx
from onnx.utils import Extractor

from octavo.core.scratch import scratch_folder
from octavo.measure.makers.base import Subject, Tool, ToolCheck, refusal, run_python
from octavo.runtimes.ort.session import open_session

TITLE = "Qualcomm's HTP back end"


def check(subject: Subject) -> ToolCheck:
    """What follows the last integers is the host's, so it is cut off for HTP, and then finishes HTP's answers."""
    model = onnx.load(subject.path, format="protobuf")
    feeds = [{name: np.asarray(x) for name, x in feed.items()} for feed in subject.feeds]
    for port in model.graph.input:  # HTP builds for fixed sizes
        for dimension, size in zip(port.type.tensor_type.shape.dim, feeds[0][port.name].shape, strict=False):
            dimension.dim_value = size
    inputs, outputs, edge = list(feeds[0]), [port.name for port in model.graph.output], last_integers(model.graph)
    parts = Extractor(onnx.shape_inference.infer_shapes(model))
    with scratch_folder() as folder:
        onnx.save(parts.extract_model(inputs, edge), folder / "model.onnx")
        np.savez(folder / "in.npz", *(np.stack([feed[name] for feed in feeds]) for name in inputs))
        words = (folder / name for name in ("model.onnx", "in.npz", "out.npz"))
        if (done := run_python(Path(__file__).with_name("htp_worker.py"), *words)).returncode:
            return refusal(TITLE, done)
        with np.load(folder / "out.npz") as saved:
            found = [dict(zip(edge, each, strict=True)) for each in zip(*saved.values(), strict=True)]
    if rest := [name for name in outputs if name not in edge]:
        tail = open_session(parts.extract_model([*inputs, *edge], rest).SerializeToString())
        for feed, each in zip(feeds, found, strict=True):
            each |= zip(rest, tail.run(rest, feed | each), strict=True)
    accepted = f"{TITLE} builds {'all of it up to its last layers' if rest else 'all of it'}, with CPU fallback off."
    return subject.compared(TITLE, [[each[name] for name in outputs] for each in found], accepted)


def last_integers(graph: onnx.GraphProto) -> list[str]:
    """The dequantized activations that the host reads, or that are outputs."""
    live = {port.name for port in graph.input}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and live.intersection(node.input):
            live.update(node.output)
    wanted, edge = {port.name for port in graph.output}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            if node.op_type == "DequantizeLinear" and node.output[0] in live:
                edge.append(node.output[0])
            else:
                wanted.update(node.input)
    return edge[::-1]


TOOL = Tool(TITLE, "onnxruntime-qnn", "onnxruntime_qnn", check)
