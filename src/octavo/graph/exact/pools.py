"""Cheaper forms of pooling."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.edit import attribute, constant, insert, nodes_of, operand, replace, set_attributes
from octavo.graph.exact.trace import dims, is_float


def cascade_max_pools(graph: ir.Graph) -> bool:
    """Pools of 5, 9 and 13 over one tensor are three pools of 5 in a row, as in YOLO's SPPF."""
    siblings: dict[ir.Value, dict[int, ir.Node]] = {}
    for node in nodes_of(graph, "MaxPool"):
        if reach := _reach(node):
            siblings.setdefault(operand(node), {})[reach] = node
    for pools in siblings.values():
        reaches = sorted(pools)
        for smaller, larger in zip(reaches, reaches[1:], strict=False):  # noqa: RUF007
            more = larger - smaller
            pools[larger].replace_input_with(0, pools[smaller].outputs[0])
            set_attributes(pools[larger], kernel_shape=[2 * more + 1] * 2, pads=[more] * 4)
    return any(len(pools) > 1 for pools in siblings.values())


def _reach(pool: ir.Node) -> int:
    """How far to each side a square pool looks, where it keeps the size; else 0."""
    kernel = list(attribute(pool, "kernel_shape"))
    reach = kernel[0] // 2
    plain = all(set(attribute(pool, name, [1])) == {1} for name in ("strides", "dilations")) and len(pool.outputs) == 1
    return reach if plain and kernel == [2 * reach + 1] * 2 and list(attribute(pool, "pads", [])) == [reach] * 4 else 0


def name_global_pools(graph: ir.Graph) -> bool:
    """A mean over height and width as GlobalAveragePool, which runs in the convolutions' own layout."""
    changed = False
    for node in nodes_of(graph, "ReduceMean"):
        axes = attribute(node, "axes", constant(node, 1))
        source = operand(node)
        if axes is None or len(dims(source)) != 4 or not is_float(source) or sorted(np.ravel(axes) % 4) != [2, 3]:
            continue
        pooled = insert(node, "GlobalAveragePool", [source])
        replace(node.outputs[0], pooled if attribute(node, "keepdims", 1) else insert(node, "Flatten", [pooled]))
        changed = True
    return changed


def drop_unit_dilations(graph: ir.Graph) -> bool:
    """Since opset 19 an AveragePool may state dilations, and the integer kernel refuses even those of 1."""
    stated = [node for node in nodes_of(graph, "AveragePool") if set(attribute(node, "dilations", ())) == {1}]
    for node in stated:
        del node.attributes["dilations"]
    return bool(stated)
