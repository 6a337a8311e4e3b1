"""How much faster this CPU multiplies in int8 than in float, which tells a slow file from a CPU without fast int8."""

from contextlib import ExitStack
from statistics import median

import numpy as np
import onnx
import onnx_ir as ir

from octavo.core.scratch import scratch_folder
from octavo.graph.tape import Tape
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
    x = source = ir.val("x0", ir.DataType.UINT8 if integer else ir.DataType.FLOAT, SHAPE)
    graph = ir.Graph([source], [], nodes=[], opset_imports={"": 13}, name="convolutions")
    tape, grid = Tape(graph, "layers"), (1 / 64, np.uint8(128))
    for layer in range(LAYERS):
        weights = np.random.default_rng(layer).integers(-63, 64, (CHANNELS, CHANNELS, 3, 3), np.int8)
        scale = np.float32(1 / np.linalg.norm(weights[0]))  # keeps the values' size, since denormal floats are slow
        if integer:
            operands = tape.add("DequantizeLinear", x, *grid), tape.add("DequantizeLinear", weights, scale, np.int8(0))
            x = tape.add("QuantizeLinear", tape.add("Conv", *operands, pads=[1] * 4), *grid)
        else:
            x = tape.add("Conv", x, weights * scale, pads=[1] * 4)
    x.type, x.shape = source.type, source.shape
    graph.extend(tape.nodes)
    graph.outputs.append(x)
    proto: onnx.ModelProto = ir.to_proto(ir.Model(graph, ir_version=8))
    return proto
