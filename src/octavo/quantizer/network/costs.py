"""The work that each step gives ONNX Runtime, in float and in integers, counted from the graph alone.

A time is the sum of these amounts times a CPU's constants, which `targets/cpus.py` holds under the same keys. A key
names a kernel and what it is paid by: "macs" are multiply-adds, "outputs" are values written, "weights" are values
loaded, and "rows" and "taps" are the turns of its inner loops.
"""

import math
from collections.abc import Container, Iterable

import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import attribute, constant, operand
from octavo.graph.exact.gelu import ends_gelu, gelu_nodes
from octavo.graph.exact.shuffle import SHUFFLE
from octavo.graph.exact.stem import WIDEST_PADDED_KERNEL, blocked_window, is_stem
from octavo.graph.exact.trace import dims, fixed_shape
from octavo.quantizer.network.layers import WeightLayer
from octavo.quantizer.network.steps import Kind, Step
from octavo.targets.cpus import Amounts, Cpu, round_up

WITHOUT_LAYOUT = 0.4  # of a conversion's time, where nothing is transposed


def size(value: ir.Value) -> int:
    return math.prod(dims(value))


def conversion(value: ir.Value) -> Amounts:
    """To or from integers. Beside a float convolution, most of the time goes on changing the layout."""
    neighbours = [node for node in (value.producer(), *value.consumers()) if node is not None]
    if len(dims(value)) != 4 or any(_keeps_layout(node) for node in neighbours):
        return {"node": 1, "convert": WITHOUT_LAYOUT * size(value)}
    return {"node": 3, "convert": size(value)}


def _keeps_layout(node: ir.Node) -> bool:
    """Whether it is the start or the end of a GELU or a normalisation, which run on the integer kernels' layout."""
    before = [maker for value in node.inputs if value is not None and (maker := value.producer())]
    beside = {other.op_type for other in (*before, *node.successors())}
    if node.op_type == "Transpose":
        return "LayerNormalization" in beside
    return node.op_type == "Gelu" or bool(gelu_nodes(node)) or ends_gelu(node)


def one_pass(value: ir.Value) -> Amounts:
    """A float product or sum with a constant."""
    return {"node": 1, "float.add": size(value)}


def in_float(step: Step, block: int) -> Amounts:
    """A float convolution has a layout of its own, so beside a normalisation it pays for changing that."""
    amounts = _in_float(step, block)
    if step.layer and step.layer.window:
        beside = [step.layer.source.producer(), *step.output.consumers()]
        for node in beside:
            if node is not None and node.op_type == "Transpose" and _keeps_layout(node):
                amounts["convert"] = amounts.get("convert", 0) + (1 - WITHOUT_LAYOUT) * size(node.outputs[0])
    return amounts


def _in_float(step: Step, block: int) -> Amounts:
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
    if step.kind in (Kind.SIGMOID, Kind.SWISH) and node.op_type == "Sigmoid":
        return {"node": 1, "float.sigmoid": outputs}
    if step.kind in (Kind.SIGMOID, Kind.SWISH, Kind.LEAKY, Kind.CLAMP):
        return {"float.hard": outputs}
    if "Pool" in node.op_type:
        return {"node": 1, "float.pool": _pooled(step)}
    return {"node": 1, {Kind.ADD: "float.add", Kind.MUL: "float.mul"}.get(step.kind, "float.copy"): outputs}


def in_integers(step: Step, paddable: Container[ir.Value], cpu: Cpu) -> Amounts:
    return _in_integers(step, paddable, cpu, rewritten=rewrite_pays(step, cpu))


def as_stock(step: Step, cpu: Cpu) -> Amounts:
    """In integers, with stems, Resize and odd outputs as the stock quantizer leaves them."""
    return _in_integers(step, (), cpu, rewritten=False)


def rewrite_pays(step: Step, cpu: Cpu) -> bool:
    """Whether to widen a stem, repeat in place of a Resize, or add spare outputs. On the built-in CPUs, each pays."""
    if not cpu.measured:
        return True
    return cpu.nanoseconds(_in_integers(step, (), cpu, rewritten=True)) <= cpu.nanoseconds(as_stock(step, cpu))


def at_best(steps: Iterable[Step], cpu: Cpu) -> float:
    """The nanoseconds of a graph with each step in whichever type is faster, to weigh a rewrite by."""
    return sum(min(_times(step, cpu, rewritten=True)) for step in steps)


def all_as_stock(steps: Iterable[Step], cpu: Cpu) -> float:
    """The nanoseconds of a graph as the stock quantizer writes it, with every step in integers that can be."""
    return sum(_times(step, cpu, rewritten=False)[-1] for step in steps)


def _times(step: Step, cpu: Cpu, *, rewritten: bool) -> list[float]:
    """A step's nanoseconds in float, and then in integers if it has such a form."""
    if _moves_single_values(step.node):  # as slowly as an integer Resize does, in either type
        return [cpu.nanoseconds({"node": 1, "int.average": size(step.output)})]
    forms = [in_float(step, cpu.block)]
    if step.kind is not Kind.FLOAT:
        forms.append(in_integers(step, (), cpu) if rewritten else as_stock(step, cpu))
    return list(map(cpu.nanoseconds, forms))


def _moves_single_values(node: ir.Node) -> bool:
    """Other copies move whole rows. These take 10 to 20 times as long, which is why they are rewritten."""
    if node.op_type == "Slice":
        strides, before, after = constant(node, 4), dims(operand(node)), dims(node.outputs[0])
        return strides is not None and bool((strides != 1).any()) and before[-1] != after[-1]
    return node.op_type == "DepthToSpace" or list(attribute(node, "perm", [])) == SHUFFLE


def _in_integers(step: Step, paddable: Container[ir.Value], cpu: Cpu, *, rewritten: bool) -> Amounts:
    outputs, node, kind = sum(map(size, step.outputs)), step.node, step.kind
    if step.layer:
        return _layer(step, step.layer, paddable, cpu, rewritten)
    if kind in (Kind.SIGMOID, Kind.SWISH, Kind.LEAKY) and cpu.tables_swish:
        return {"node": 1, "int.table": outputs}
    if kind in (Kind.SIGMOID, Kind.SWISH, Kind.LEAKY):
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


def channelwise(step: Step, cpu: Cpu) -> Amounts:
    """What an integer swish takes more to keep a scale for each channel. A hard gate gets it in place of its Add."""
    outputs = size(step.output)
    if cpu.tables_swish:  # then the product with the gate is new too
        return {"node": 2, "int.mul": 2 * outputs}
    return {"node": 2, "int.mul": outputs, "int.add": -outputs if step.node.op_type == "HardSigmoid" else 0}


def rounding_rows(layer: WeightLayer) -> Amounts:
    """XNNPACK's matrix product from float to float, which rounds each row to 8 bits and makes 64 outputs at once."""
    _, rows, columns = layer.matrix.shape
    work = {"int.matrix.macs": layer.positions * round_up(rows, 64) * columns, "int.dense.weights": layer.matrix.size}
    return {"node": 2, "int.matrix.rows": layer.positions, "float.copy": size(layer.source)} | work


def repeats(step: Step) -> tuple[int, int] | None:
    """For a nearest Resize that only repeats each pixel: how often, down and across."""
    before, after, node = fixed_shape(step.operands[0]), fixed_shape(step.output), step.node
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


def _layer(step: Step, layer: WeightLayer, paddable: Container[ir.Value], cpu: Cpu, rewritten: bool) -> Amounts:
    """A layer's work on the kernel that it will get, once its stem is widened and its channels are padded.

    The direct kernel needs one group, inputs in fours, and the CPU's multiple of outputs. The rest is generic.
    """
    groups, rows, columns = layer.matrix.shape
    positions, taps, width, extra = layer.positions, layer.taps, columns // layer.taps, {}
    if step.kind is Kind.LAYER_TO_FLOAT and layer.pointwise:
        work = {"int.matrix.macs": positions * rows * columns, "int.matrix.outputs": positions * rows}
        return {"node": 3, "int.dense.weights": layer.matrix.size} | work
    if layer.depthwise:
        padded = round_up(groups, cpu.depthwise_multiple)
        fits = step.output in paddable or padded == groups or not cpu.reshapes
        outputs = positions * (padded if fits else 2 * groups)
        work = {"int.depthwise.macs": outputs * taps, "int.depthwise.outputs": outputs}
        return {"node": 1, "int.depthwise.rows": positions * taps} | work
    conv = Conv.of(step.node)
    direct = groups == 1 and cpu.may_be_direct(width, taps)
    if rewritten and direct and conv and is_stem(conv):
        if blocked := blocked_window(conv):
            taps, width, extra = blocked.taps, 4 * width, {"node": 6, "int.transpose": size(layer.source)}
        elif max(conv.window.kernel) <= WIDEST_PADDED_KERNEL:
            width, extra = 4, {"node": 2, "int.copy": size(layer.source)}
    if layer.source in paddable and direct:
        width = round_up(width, 8)
    if step.output in paddable and direct:
        rows = cpu.direct_outputs(rows)
    elif rewritten and direct and width % 4 == 0 and rows != cpu.direct_outputs(rows):
        rows, extra = cpu.direct_outputs(rows), extra | {"int.broadcast.rows": positions}  # cut off again, by pixel
    if not direct or width % 4 or rows != cpu.direct_outputs(rows):
        outputs = positions * groups * round_up(rows, 16)
        work = {"int.generic.macs": outputs * width * taps, "int.generic.outputs": outputs}
        return {"node": 1, "int.generic.rows": positions * groups * taps} | work | extra
    outputs = positions * round_up(rows, 16)
    work = {"int.dense.macs": outputs * width * taps, "int.dense.outputs": outputs, "int.dense.taps": outputs * taps}
    return {"node": 1, "int.dense.weights": layer.matrix.size} | work | extra
