"""Moves normalisation into the graph, so that a model takes resized RGB pixels as uint8."""

from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.config.spec import Preprocess
from octavo.core.errors import OctavoError
from octavo.graph import image_input
from octavo.graph.exact.edit import replace
from octavo.graph.tape import Tape
from octavo.graph.walk import inputs

PIXELS = "octavo/pixels"  # where a quantized graph holds the RGB pixels as uint8 already, with their channels last
LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as image libraries turn colour to grey
_TO_LAYOUT = {"nchw": [0, 3, 1, 2], "nhwc": [0, 2, 3, 1]}


def take_pixels(
    model: ir.Model, preprocess: Preprocess, layout: Literal["nhwc", "nchw"], cast_first: bool = False
) -> None:
    """The input keeps its name. Its 3 channels are RGB, whichever the model itself was trained on.

    Bytes are cheaper to move than floats, but a vendor's compiler may take uint8 only into a Cast, as TensorRT does.
    """
    image, graph, old = image_input.find(model), model.graph, inputs(model)[0]
    if image.dtype == ir.DataType.UINT8:
        raise OctavoError('quant.input: this model takes uint8 pixels already. Leave "quant.input" at float.')
    axis = 1 if image.layout == "nchw" else 3
    dims: list[Any] = list(old.shape or ())
    dims[axis] = 3
    if layout != image.layout:
        dims = [dims[i] for i in _TO_LAYOUT[layout]]
    pixels = ir.val(image.name, ir.DataType.UINT8, dims)
    if found := find_pixels(model):
        _start_at(graph, found, pixels, layout, image.layout)
        RemoveUnusedNodesPass()(model)
        return
    tape, x = Tape(graph, f"{image.name}/pixels"), pixels

    def by_channel(values: Any) -> NDArray[np.float32]:
        return np.asarray(values, np.float32).reshape([-1 if i == axis else 1 for i in range(4)])

    if cast_first:
        x = tape.add("Cast", x, to=ir.DataType.FLOAT)
    if layout != image.layout:
        x = tape.add("Transpose", x, perm=_TO_LAYOUT[image.layout])
    if preprocess.channels == "bgr":
        x = tape.add("Gather", x, np.array([2, 1, 0], np.int64), axis=axis)
    if not cast_first:
        x = tape.add("Cast", x, to=ir.DataType.FLOAT)
    if preprocess.channels == "gray":
        x = tape.add("Mul", x, by_channel(LUMA))
        x = tape.add("ReduceSum", x, np.array([axis], np.int64))
    mean, std = np.array(preprocess.mean), np.array(preprocess.std)
    if np.any(preprocess.divide * std != 1):
        x = tape.add("Mul", x, by_channel(1 / (preprocess.divide * std)))
    if mean.any():
        x = tape.add("Add", x, by_channel(-mean / std))
    x.type, x.shape = old.type, old.shape
    graph.insert_before(graph[0], tape.nodes)
    old.replace_all_uses_with(x)
    graph.inputs[graph.inputs.index(old)] = pixels


def find_pixels(model: ir.Model) -> ir.Value | None:
    return next((node.outputs[0] for node in model.graph if node.outputs[0].name == PIXELS), None)


def _start_at(graph: ir.Graph, found: ir.Value, pixels: ir.Value, layout: str, old_layout: str) -> None:
    """Makes `pixels` the input, in place of all that led up to `found`."""
    old, tape = graph.inputs[0], Tape(graph, PIXELS)
    found.replace_all_uses_with(pixels if layout == "nhwc" else tape.add("Transpose", pixels, perm=_TO_LAYOUT["nhwc"]))
    for node in [user for user in old.consumers() if user.op_type == "Shape" and old_layout != layout]:
        axes = _TO_LAYOUT[old_layout][node.attributes.get_int("start", 0) : node.attributes.get_int("end", 4)]
        replace(node.outputs[0], tape.add("Gather", tape.add("Shape", pixels), axes))
    graph.insert_before(graph[0], tape.nodes)
    old.replace_all_uses_with(pixels)
    graph.inputs[0] = pixels
