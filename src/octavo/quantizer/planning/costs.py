"""The work that each step gives ONNX Runtime, in float and in integers, counted from the graph alone.

A time is the sum of these amounts times a CPU's constants, which `targets/cpus.py` holds under the same keys. A key
names a kernel and what it is paid by: "macs" are multiply-adds, "outputs" are values written, "weights" are values
loaded, and "rows" and "taps" are the turns of its inner loops.
"""

import math
from collections.abc import Container

import onnx_ir as ir

from octavo.graph.exact.channels import fast_outputs, round_up
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import attribute
from octavo.graph.exact.stem import WIDEST_PADDED_KERNEL, blocked_window, is_stem
from octavo.graph.exact.trace import dims, template
from octavo.quantizer.layers import WeightLayer
from octavo.quantizer.steps import Kind, Step
from octavo.targets.cpus import Amounts


def size(value: ir.Value) -> int:
    return math.prod(dims(value))


def conversion(value: ir.Value) -> Amounts:
    """To or from integers, with the changes of layout on both sides."""
    return {"node": 3, "convert": size(value)}


def in_float(step: Step, block: int) -> Amounts:
    """The float kernels take `block` channels at once, so they do the work of the next multiple."""
    outputs, node = sum(map(size, step.outputs)), step.node
    if layer := step.layer:
        groups, rows, columns = layer.matrix.shape
        if layer.depthwise:
            outputs = layer.positions * round_up(groups, block)
            work = {"float.depthwise.macs": outputs * columns, "float.depthwise.outputs": outputs}
            return {"node": 1, "float.depthwise.edges": outputs * columns * _edge_share(layer)} | work
        if groups > 1 and (rows % block or columns // layer.taps % block):
            return {"node": 1, "float.grouped.macs": outputs * columns}
        outputs = layer.positions * groups * round_up(rows, block)
        # An input is loaded once for up to four blocks of outputs, so narrow layers wait on their loads.
        both = {"node": 1, "float.loads": layer.positions * groups * columns * math.ceil(rows / (4 * block))}
        if columns < 8 * layer.taps:
            return both | {"float.stem.macs": outputs * columns, "float.stem.outputs": outputs}
        macs = {"float.dense.macs": outputs * columns, "float.dense.weights": layer.matrix.size}
        return both | {"float.dense.outputs": outputs} | macs
    if step.kind in (Kind.GATE, Kind.SWISH) and node.op_type == "Sigmoid":
        return {"node": 1, "float.sigmoid": outputs}
    if step.kind in (Kind.GATE, Kind.SWISH, Kind.LEAKY, Kind.CLAMP):
        return {"float.hard": outputs}
    if "Pool" in node.op_type:
        return {"node": 1, "float.pool": _pooled(step)}
    return {"node": 1, {Kind.ADD: "float.add", Kind.MUL: "float.mul"}.get(step.kind, "float.copy"): outputs}


def in_integers(step: Step, paddable: Container[ir.Value], *, rewritten: bool = True) -> Amounts:
    """Without `rewritten`, stems, Resize and odd outputs are priced as the stock quantizer leaves them."""
    outputs, node, kind = sum(map(size, step.outputs)), step.node, step.kind
    if step.layer:
        return _layer(step, step.layer, paddable, rewritten)
    if kind in (Kind.GATE, Kind.SWISH, Kind.LEAKY):
        gate = "int.add" if node.op_type == "HardSigmoid" else "int.table"
        return {"node": 2, gate: outputs, "int.mul": outputs} if kind is Kind.SWISH else {"node": 1, gate: outputs}
    if kind in (Kind.ADD, Kind.MUL):
        broadcasts = len({dims(value) for value in step.operands}) > 1
        rows = outputs / dims(step.output)[1] if broadcasts else 0
        return {"node": 1, "int.add" if kind is Kind.ADD else "int.mul": outputs, "int.broadcast.rows": rows}
    if "Pool" in node.op_type:
        return {"node": 1, "int.average" if node.op_type == "AveragePool" else "int.pool": _pooled(step)}
    if node.op_type == "Resize" and not (rewritten and repeats(step)):
        return {"node": 1, "int.average": outputs}
    leaves_layout = node.op_type in ("Reshape", "Transpose", "Gather")
    return {"node": 1, "int.transpose" if leaves_layout else "int.copy": outputs}


def channelwise(step: Step) -> Amounts:
    """What an integer swish takes more to keep a scale for each channel. A hard gate gets it in place of its Add."""
    outputs = size(step.output)
    return {"node": 2, "int.mul": outputs, "int.add": -outputs if step.node.op_type == "HardSigmoid" else 0}


def repeats(step: Step) -> tuple[int, int] | None:
    """For a nearest Resize that only repeats each pixel: how often, down and across."""
    before, after, node = template(step.operands[0]), template(step.output), step.node
    modes = (attribute(node, "coordinate_transformation_mode", "half_pixel"), attribute(node, "nearest_mode", "round"))
    exact = modes == ("asymmetric", "floor") or (modes[0].endswith("half_pixel") and modes[1].startswith("round"))
    if before is None or after is None or not exact or after[2] % before[2] or after[3] % before[3]:
        return None
    return (after[2] // before[2], after[3] // before[3]) if before[:2] == after[:2] else None


def _edge_share(layer: WeightLayer) -> float:
    """The share of output columns whose window overlaps the padding, which the float kernels take one by one."""
    window = layer.window
    return min((window.pads[1] + window.pads[3]) / window.strides[1] / dims(layer.result)[3], 1) if window else 0


def _pooled(step: Step) -> int:
    kernel = attribute(step.node, "kernel_shape")
    return size(step.output) * math.prod(kernel) // 4 if kernel else size(step.reads[0])


def _layer(step: Step, layer: WeightLayer, paddable: Container[ir.Value], rewritten: bool) -> Amounts:
    """A layer's work on the kernel that it will get, once its stem is widened and its channels are padded.

    The fast dense kernel needs one group, inputs in fours, and 16 or more outputs in eights. The rest is generic.
    """
    groups, rows, columns = layer.matrix.shape
    positions, taps, width, extra = layer.positions, layer.taps, columns // layer.taps, {}
    if step.kind is Kind.LINEAR:
        work = {"int.matrix.macs": positions * rows * columns, "int.matrix.outputs": positions * rows}
        return {"node": 3, "int.dense.weights": layer.matrix.size} | work
    if layer.depthwise:
        outputs = positions * (round_up(groups, 16) if step.output in paddable else groups * (2 if groups % 16 else 1))
        work = {"int.depthwise.macs": outputs * taps, "int.depthwise.outputs": outputs}
        return {"node": 1, "int.depthwise.rows": positions * taps} | work
    conv = Conv.of(step.node)
    if rewritten and conv and is_stem(conv):
        if blocked := blocked_window(conv):
            taps, width, extra = blocked.taps, 4 * width, {"node": 6, "int.transpose": size(layer.source)}
        elif max(conv.window.kernel) <= WIDEST_PADDED_KERNEL:
            width, extra = 4, {"node": 2, "int.copy": size(layer.source)}
    if layer.source in paddable and groups == 1:
        width = round_up(width, 8)
    if step.output in paddable and groups == 1:
        rows = fast_outputs(rows)
    elif rewritten and groups == 1 and width % 4 == 0 and rows != fast_outputs(rows):
        rows, extra = fast_outputs(rows), extra | {"int.broadcast.rows": positions}  # cut off again, pixel by pixel
    if groups > 1 or width % 4 or rows % 8 or rows < 16:
        outputs = positions * groups * round_up(rows, 16)
        work = {"int.generic.macs": outputs * width * taps, "int.generic.outputs": outputs}
        return {"node": 1, "int.generic.rows": positions * groups * taps} | work | extra
    outputs = positions * round_up(rows, 16)
    work = {"int.dense.macs": outputs * width * taps, "int.dense.outputs": outputs, "int.dense.taps": outputs * taps}
    return {"node": 1, "int.dense.weights": layer.matrix.size} | work | extra
