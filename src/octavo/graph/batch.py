"""Makes a batch axis as free as the file declares it."""

import logging

import numpy as np
import onnx_ir as ir

from octavo.graph import image_input, probe, shapes
from octavo.graph.walk import activations, add_constant, array, forget_shapes, inputs

log = logging.getLogger(__name__)

SMALLEST_SIDE = 16  # of an input without a batch axis that is taken for an image


def _frozen_reshapes(model: ir.Model) -> list[ir.Node]:
    live = activations(model)
    return [
        node
        for node in model.graph
        if node.op_type == "Reshape"
        and node.inputs[0] in live
        and (target := array(node.inputs[-1])) is not None
        and target[:1].tolist() == [1]
    ]


def _keeps_images_apart(model: ir.Model, size: tuple[int, int] | None, batch: int) -> bool:
    """Whether a batch runs, and no result that should have a row an image comes out with a single one."""
    try:
        results = probe.run(model, probe.feed(model, size, batch), probe.smooth_tensors(model))
    except probe.RunError:
        return False
    return not any(result.ndim > 1 and len(result) == 1 for result in results.values())


def thaw(model: ir.Model, size: tuple[int, int] | None) -> ir.Model | None:
    """A copy whose Reshapes no longer freeze the batch at 1, or else one that declares so. None where all is well."""
    values = inputs(model)
    image = image_input.describe(values[0]) if len(values) == 1 else None
    if image is None or image.batch == 1 or _keeps_images_apart(model, size, image.batch or 2):
        return None
    mended = model.clone()
    for node in _frozen_reshapes(mended):
        target = np.array(array(node.inputs[1]))
        target[0] = 0  # "as in the input"
        node.replace_input_with(1, add_constant(mended.graph, f"{node.outputs[0].name}_shape", target))
        node.attributes.pop("allowzero", None)
    forget_shapes(mended)
    shapes.infer(mended)
    if _keeps_images_apart(mended, size, image.batch or 2):
        log.info("A Reshape froze the batch at 1, so it now follows the input.")
        return mended
    if image.batch or probe.working_feed(model, size) is None:
        return None
    log.info("The model declares a free batch but takes one image at a time, so its batch is fixed at 1.")
    pinned = model.clone()
    value = inputs(pinned)[0]
    value.shape = ir.Shape([1, *(value.shape or ())[1:]])
    return pinned


def add_axis(model: ir.Model) -> bool:
    """Makes a model of one bare image, as torchvision's detectors are, take a batch of one. Returns whether it did."""
    values = inputs(model)
    if len(values) != 1 or len(sizes := image_input.sizes(bare := values[0])) != 3 or not bare.shape:
        return False
    is_planes = sizes[0] == 3 and all(side is None or side >= SMALLEST_SIDE for side in sizes[1:])
    if not is_planes or not (bare.dtype and bare.dtype.is_floating_point()):
        return False
    first = ir.val(f"{bare.name}/first", bare.dtype, bare.shape)
    bare.replace_all_uses_with(first)
    bare.shape = ir.Shape([1, *bare.shape])
    index = add_constant(model.graph, f"{bare.name}/index", np.array(0))
    model.graph.insert_before(model.graph[0], ir.node("Gather", [bare, index], outputs=[first], name=first.name))
    return True
