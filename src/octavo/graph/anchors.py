"""Reads a YOLO model's anchors from the tail that decodes its boxes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from octavo.graph import cut, probe
from octavo.graph.walk import add_constant, downstream


def from_tail(
    model: ir.Model, heads: Sequence[str], size: tuple[int, int] | None
) -> tuple[tuple[float, ...], ...] | None:
    """One (width, height, width, ...) row in input pixels for each head, or None where the tail has no anchors.

    Exporters spell the tail in many ways, but each computes (2 sigmoid(x))² x anchor. With the heads at zero, that
    product is the anchor itself, in every cell of the grid.
    """
    model = model.clone()
    graph, products = model.graph, []
    for head in cut.tensors(model, heads):
        tail, producer = downstream(graph, [head]), head.producer()
        products.append([str(n.outputs[0].name) for n in graph if n.op_type == "Mul" and tail & set(n.inputs)])
        if producer is None or not products[-1]:
            return None
        zero = add_constant(graph, "zero", np.zeros((), (head.dtype or ir.DataType.FLOAT).numpy()))
        silenced = ir.node("Mul", [None, zero], outputs=[ir.val(f"{head.name}/silenced")])
        head.replace_all_uses_with(silenced.outputs[0], replace_graph_outputs=True)
        silenced.replace_input_with(0, head)
        graph.insert_after(producer, silenced)
    try:
        names = list(dict.fromkeys(name for row in products for name in row))
        cut.cut(model, names)  # what follows may be a vendor's NMS, which does not run here
        results = probe.run(model, probe.feed(model, size))
    except probe.RunError:
        return None
    rows = []
    for names in products:
        pairs = [results[name][0].reshape(-1, 2) for name in names if results[name].shape[-1:] == (2,)]
        distinct = [list(dict.fromkeys(map(tuple, pair.astype(float).round(3).tolist()))) for pair in pairs]
        # The other products are one value everywhere, or one a cell.
        found = [row for row, pair in zip(distinct, pairs, strict=True) if _anchor_like(row, len(pair))]
        if not found:
            return None
        rows.append(tuple(side for anchor in found[-1] for side in anchor))
    return tuple(rows)


def _anchor_like(distinct: list[tuple[float, ...]], count: int) -> bool:
    grid = len({w for w, _ in distinct}) * len({h for _, h in distinct}) == len(distinct)
    return not grid and count % len(distinct) == 0
