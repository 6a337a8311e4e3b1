"""Brings a file's form up to date: no weights among the inputs, no functions, and one name for each node."""

import onnx_ir as ir
from onnx import defs, helper
from onnx_ir.passes import common


def tidy(model: ir.Model) -> None:
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    common.TopologicalSortPass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    common.InlinePass()(model)
    name_nodes(model)
    settle_ir_version(model)


def settle_ir_version(model: ir.Model) -> None:
    """The IR version that came with the opset: anything newer would only shut out older runtimes."""
    version = min(model.opset_imports.get("", 1), defs.onnx_opset_version())
    model.ir_version = max(7, helper.find_min_ir_version_for([helper.make_opsetid("", version)], ignore_unknown=True))


def name_nodes(model: ir.Model) -> None:
    """A node without a name is called after its operator and position, as `Conv_12`; a repeat gains a suffix."""
    everything = list(model.graph.all_nodes())
    given = {node.name for node in everything}
    seen: set[str] = set()
    for position, node in enumerate(everything):
        if not node.name or node.name in seen:
            name = f"{node.name or node.op_type}_{position}"
            while name in given or name in seen:
                name += "_"
            node.name = name
        seen.add(node.name)


def strip(model: ir.Model) -> None:
    """Drops exporters' notes on nodes and tensors, which hold stack traces with absolute paths."""
    common.ClearMetadataAndDocStringPass()(model)
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
            value.metadata_props.clear()
