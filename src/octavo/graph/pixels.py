"""Moves normalisation into the graph, so that a model takes resized RGB pixels as uint8."""

from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.config.spec import Preprocess
from octavo.core.errors import OctavoError
from octavo.graph import image_input
from octavo.graph.walk import add_constant, inputs

_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as image libraries turn colour to grey
_TO_LAYOUT = {"nchw": [0, 3, 1, 2], "nhwc": [0, 2, 3, 1]}


def take_pixels(model: ir.Model, preprocess: Preprocess, layout: Literal["nhwc", "nchw"]) -> None:
    """The input keeps its name. Its 3 channels are RGB, whichever the model itself was trained on."""
    image, graph, old = image_input.find(model), model.graph, inputs(model)[0]
    if image.dtype == ir.DataType.UINT8:
        raise OctavoError('quant.input: this model takes uint8 pixels already. Leave "quant.input" at float.')
    axis = 1 if image.layout == "nchw" else 3
    dims: list[Any] = list(old.shape or ())
    dims[axis] = 3
    if layout != image.layout:
        dims = [dims[i] for i in _TO_LAYOUT[layout]]
    pixels = ir.val(image.name, ir.DataType.UINT8, dims)
    nodes: list[ir.Node] = []

    def then(op: str, operand: NDArray[Any] | None = None, **attributes: Any) -> None:
        name = f"{image.name}/pixels/{op}_{len(nodes)}"
        operands = [nodes[-1].outputs[0] if nodes else pixels]
        if operand is not None:
            operands.append(add_constant(graph, f"{name}_operand", operand))
        nodes.append(ir.node(op, operands, attributes, outputs=[ir.val(f"{name}_output")], name=name))

    def by_channel(values: Any) -> NDArray[np.float32]:
        return np.asarray(values, np.float32).reshape([-1 if i == axis else 1 for i in range(4)])

    if layout != image.layout:
        then("Transpose", perm=_TO_LAYOUT[image.layout])
    if preprocess.channels == "bgr":
        then("Gather", np.array([2, 1, 0], np.int64), axis=axis)
    then("Cast", to=ir.DataType.FLOAT)
    if preprocess.channels == "gray":
        then("Mul", by_channel(_LUMA))
        then("ReduceSum", np.array([axis], np.int64))
    mean, std = np.array(preprocess.mean), np.array(preprocess.std)
    if np.any(preprocess.divide * std != 1):
        then("Mul", by_channel(1 / (preprocess.divide * std)))
    if mean.any():
        then("Add", by_channel(-mean / std))
    normalised = nodes[-1].outputs[0]
    normalised.type, normalised.shape = old.type, old.shape
    graph.insert_before(graph[0], nodes)
    old.replace_all_uses_with(normalised)
    graph.inputs[graph.inputs.index(old)] = pixels
