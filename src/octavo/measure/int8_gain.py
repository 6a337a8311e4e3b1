"""How much faster this CPU multiplies in int8 than in float, which tells a slow file from a CPU without fast int8."""

from contextlib import ExitStack
from statistics import median
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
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
        for name, model in (("float", float_convolutions()), ("int8", integer_convolutions())):
            onnx.save(model, path := folder / f"{name}.onnx")
            runners.append(stack.enter_context(site.load(path, None, 1)))
        in_float, in_int8 = interleave(runners, [random_feed(runner.inputs) for runner in runners], RUNS)
    return median(a / b for a, b in zip(in_float.rounds_ms, in_int8.rounds_ms, strict=True))


def float_convolutions() -> onnx.ModelProto:
    nodes, constants = [], {}
    for layer in range(LAYERS):
        weights, scale = _weights(layer)
        constants[f"w{layer}"] = weights * scale
        nodes.append(helper.make_node("Conv", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"], pads=[1] * 4))
    return _model(nodes, constants, onnx.TensorProto.FLOAT)


def integer_convolutions() -> onnx.ModelProto:
    """It takes and gives bytes, and a runtime fuses each pair into its convolution, so no conversion is timed."""
    constants: dict[str, Any] = {"scale": np.float32(1 / 64), "zero": np.uint8(128)}
    nodes = []
    for layer in range(LAYERS):
        constants[f"w{layer}"], constants[f"w{layer}_scale"] = _weights(layer)
        constants[f"w{layer}_zero"] = np.int8(0)
        nodes += [
            helper.make_node("DequantizeLinear", [f"x{layer}", "scale", "zero"], [f"in{layer}"]),
            helper.make_node("DequantizeLinear", [f"w{layer}", f"w{layer}_scale", f"w{layer}_zero"], [f"by{layer}"]),
            helper.make_node("Conv", [f"in{layer}", f"by{layer}"], [f"out{layer}"], pads=[1] * 4),
            helper.make_node("QuantizeLinear", [f"out{layer}", "scale", "zero"], [f"x{layer + 1}"]),
        ]
    return _model(nodes, constants, onnx.TensorProto.UINT8)


def _weights(seed: int) -> tuple[NDArray[np.int8], np.float32]:
    """With a scale that keeps the values' size from layer to layer, since denormal floats are slow."""
    weights = np.random.default_rng(seed).integers(-63, 64, (CHANNELS, CHANNELS, 3, 3), np.int8)
    return weights, np.float32(1 / np.linalg.norm(weights[0]))


def _model(nodes: list[onnx.NodeProto], constants: dict[str, Any], element: int) -> onnx.ModelProto:
    source, result = (helper.make_tensor_value_info(f"x{index}", element, SHAPE) for index in (0, LAYERS))
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "convolutions", [source], [result], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
