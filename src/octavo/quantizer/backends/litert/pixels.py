"""For `quant.input: uint8`: puts the normalising ahead of a written file's input, so that it takes RGB bytes."""

import math
from dataclasses import replace

import numpy as np
import onnx

from octavo.config.spec import Preprocess
from octavo.core.errors import OctavoError
from octavo.graph.exact.edit import Array
from octavo.graph.pixels import LUMA
from octavo.quantizer.backends.litert.flatbuffer import parse, serialize
from octavo.quantizer.backends.litert.graph import NHWC, Graph, Scale, Tensor, View, constant
from octavo.quantizer.backends.litert.windows import POINT, slide
from octavo.runtimes.litert import file

BYTES = Scale.of(1, -128)  # pixels from 0 to 255, as int8
AT_ONCE = 16  # neighbouring pixels that are treated as one, since XNNPACK pays for each


def take_pixels(content: bytes, preprocess: Preprocess, for_xnnpack: bool) -> bytes:
    """The input keeps its name. Its 3 channels are RGB, whichever the model itself was trained on."""
    old, ends = parse(content)
    image = old.inputs[0]
    if image.dtype == "uint8":
        raise OctavoError('quant.input: this model takes uint8 pixels already. Leave "quant.input" at float.')
    if ends.tail and any(each.name == image.name for each in onnx.load_from_string(ends.tail).graph.input):
        raise OctavoError(
            'quant.input: what follows the last layers reads the image too. Leave "quant.input" at float.'
        )
    graph, (batch, height, width, channels) = Graph(for_xnnpack), image.shape
    graph.inputs = [Tensor((batch, height, width, 3), "uint8", Scale.of(1), name=image.name)]
    block = math.gcd(width, AT_ONCE) if for_xnnpack else 1
    x = graph.resized(graph.inputs[0], (batch, height, width // block, 3 * block))

    order = "gray" if channels == 1 else preprocess.channels
    mixture = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "gray": np.array([LUMA] * channels)}[order]
    mean, std = (np.broadcast_to(each, channels) for each in (preprocess.mean, preprocess.std))
    factors, shifts = 1 / (preprocess.divide * std), -mean / std
    readers = [each for each in old.operators() if image in each.inputs]
    if len(readers) == 1 and readers[0].code == "QUANTIZE" and image not in old.outputs:
        image = readers[0].outputs[0]
    if image.scale:
        x = _mixed(graph, x, mixture * factors[:, None], shifts, image.scale)
    else:
        x = x if order == "rgb" else _mixed(graph, x, mixture, np.zeros(channels), BYTES)
        x = graph.add("MUL", graph.add("DEQUANTIZE", x, dtype="float32"), constant(np.tile(factors, block)))
        x = graph.add("ADD", x, constant(np.tile(shifts, block))) if shifts.any() else x
    graph.append(old, {image: graph.resized(x, image.shape)})
    name = graph.inputs[0].name
    transposed = tuple(each for each in ends.transposed if each != name)
    return serialize(graph, replace(ends, transposed=transposed).entries() | {file.PIXELS: name.encode()})


def _mixed(graph: Graph, x: Tensor, matrix: Array, shifts: Array, scale: Scale) -> Tensor:
    """`matrix @ pixel + shifts` in int8, for each pixel of a block."""
    if graph.for_xnnpack:  # it has no conversion from uint8 to int8, but it makes one table of these two
        x = graph.add("DEQUANTIZE", x, dtype="float32")
    x = graph.add("QUANTIZE", x, dtype="int8", scale=BYTES)
    batch, height, blocks, width = x.shape
    matrix, shifts = np.kron(np.eye(width // 3), matrix), np.tile(shifts, width // 3)
    steps = abs(matrix).max(axis=1) / 127
    weights = constant(np.rint(matrix / steps[:, None]).astype(np.int8)[:, None, None], Scale.of(steps))
    bias = constant(np.rint(shifts / steps).astype(np.int64), Scale.of(steps))
    shape = batch, len(matrix), height, blocks
    return slide(graph, "CONV_2D", View(x, NHWC), POINT, shape, weights, bias, scale=scale).tensor
