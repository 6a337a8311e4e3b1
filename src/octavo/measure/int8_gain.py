"""How much faster this CPU multiplies in int8 than in float, which tells a slow file from a CPU without fast int8."""

from contextlib import ExitStack
from statistics import median
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from octavo.core.scratch import scratch_folder
from octavo.measure.timing import ROUNDS, interleave
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.site import Site

# 3×3 convolutions that suit the float and the integer kernels alike: the channels fill their vectors, and the data
# fits in the cache. There are several, so that changing the layout before the first and after the last counts little.
LAYERS, CHANNELS, SIDE = 4, 128, 14
SHAPE = (1, CHANNELS, SIDE, SIDE)
RUNS = 3 * ROUNDS  # a round's median then leaves out the run that refills the cache


def int8_gain(site: Site) -> float:
    """Float's time over int8's for the same convolutions on one thread, as the median of interleaved rounds."""
    with scratch_folder() as folder, ExitStack() as stack:
        runners = []
        for name in ("float", "int8"):
            onnx.save(convolutions(integer=name == "int8"), path := folder / f"{name}.onnx")
            runners.append(stack.enter_context(site.load(path, None, 1)))
        in_float, in_int8 = interleave(runners, [random_feed(runner.inputs) for runner in runners], RUNS)
    return median(a / b for a, b in zip(in_float.rounds_ms, in_int8.rounds_ms, strict=True))


def convolutions(integer: bool) -> onnx.ModelProto:
    """In integers, it takes and gives bytes. A runtime fuses each pair into its layer, so no conversion is timed."""
    # Written without onnx-ir, whose import would take longer than the timing.
    nodes: list[onnx.NodeProto] = []
    constants: dict[str, Any] = {"step": np.float32(1 / 64), "middle": np.uint8(128), "zero": np.int8(0)}

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name := f"value{len(nodes)}"], **attributes))
        return name

    x = "x0"
    for layer in range(LAYERS):
        weights = np.random.default_rng(layer).integers(-63, 64, (CHANNELS, CHANNELS, 3, 3), np.int8)
        scale = np.float32(1 / np.linalg.norm(weights[0]))  # keeps the values' size, since denormal floats are slow
        w, w_scale = f"weights{layer}", f"scale{layer}"
        constants |= {w: weights if integer else weights * scale, w_scale: scale}
        if integer:
            operands = add("DequantizeLinear", x, "step", "middle"), add("DequantizeLinear", w, w_scale, "zero")
            x = add("QuantizeLinear", add("Conv", *operands, pads=[1] * 4), "step", "middle")
        else:
            x = add("Conv", x, w, pads=[1] * 4)
    element = onnx.TensorProto.UINT8 if integer else onnx.TensorProto.FLOAT
    source, result = (helper.make_tensor_value_info(name, element, SHAPE) for name in ("x0", x))
    read = {name for node in nodes for name in node.input}
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items() if name in read]
    graph = helper.make_graph(nodes, "convolutions", [source], [result], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
