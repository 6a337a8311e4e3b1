"""Names an export's nodes after the modules that they came from, as `layer1.0.conv1/Conv`."""

import ast
from collections import Counter

import onnx_ir as ir

from octavo.graph import select

SCOPES = "pkg.torch.onnx.name_scopes"  # the exporter's note: the modules around a node, outermost first, then its call


def name_after_modules(model: ir.Model, prefix: str) -> None:
    """`prefix` starts the path of each of the user's modules. `quant.exclude` still takes the exporter's own names."""
    taken: Counter[str] = Counter()
    renamed = {}
    for node in model.graph:
        if (module := _module(node)).startswith(prefix):
            name = f"{module.removeprefix(prefix)}/{node.op_type}"
            renamed[node] = f"{name}_{taken[name]}" if taken[name] else name
            taken[name] += 1
    select.rename(model, renamed)


def _module(node: ir.Node) -> str:
    # A convolution that took in a batch normalisation has that one's scope, but keeps the name of its own weight.
    weight = node.inputs[1] if node.op_type in ("Conv", "ConvTranspose") else None
    if weight and str(weight.name).endswith(".weight"):
        return str(weight.name).removesuffix(".weight")
    scopes = ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))
    return str(scopes[-2]) if len(scopes) > 1 else ""
