"""From the writer's nodes to a whole, checked model with the source's inputs, outputs and metadata."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph import probe
from octavo.graph.exact.edit import attribute, constant, nodes_of, only_user, operand, replace, set_constant
from octavo.graph.exact.expectation import spell_out_expectations
from octavo.graph.exact.transposes import join_split_transposes
from octavo.graph.pixels import PIXELS
from octavo.quantizer.backends.onnx.heads import find_heads
from octavo.quantizer.backends.onnx.moves import drop_roundings_after_moves
from octavo.quantizer.backends.onnx.narrow import pin_signed_conversions, store_narrow
from octavo.quantizer.backends.onnx.saturation import saturating_layers
from octavo.quantizer.backends.onnx.weights import store_weights
from octavo.quantizer.backends.onnx.writer import Writer


def finish_model(writer: Writer) -> onnx.ModelProto:
    source, network = writer.source, writer.network
    kept_names = {PIXELS, *probe.smooth_tensors(source), *(head.tensor for head in find_heads(writer))}
    for value in source.graph.outputs:
        writer.as_float(value)
    inputs = [ir.serde.serialize_value(value) for value in source.graph.inputs]
    outputs = [ir.serde.serialize_value(value) for value in source.graph.outputs]
    model = ir.from_proto(writer.model(inputs, outputs))
    if not network.plain:
        traced = {value.name: value.meta for node in source.graph for value in node.outputs}
        for value in (value for node in model.graph for value in node.outputs):
            value.meta.update(traced.get(value.name, {}))
        join_split_transposes(model.graph)
        _fold_into_norms(model.graph)
        if writer.scheme.cpu:
            spell_out_expectations(model.graph)
        if writer.scheme.target.follows_moves:
            drop_roundings_after_moves(model.graph)
    store_weights(model, writer.scheme, network.float32_nodes)
    if writer.scheme.narrow_layers and (narrow := writer.scheme.target.narrow_weights):
        store_narrow(model, narrow, for_compiler=writer.scheme.target.compiled)
    elif writer.scheme.wide:
        pin_signed_conversions(model.graph)
    RemoveUnusedNodesPass()(model)
    _shorten_names(model.graph, kept_names)
    model.metadata_props.update(source.metadata_props)
    model.doc_string, model.producer_name = source.doc_string, "octavo"
    proto: onnx.ModelProto = ir.to_proto(model)
    del proto.graph.value_info[:]
    onnx.checker.check_model(proto)
    if writer.scheme.pair_constraint and (layers := saturating_layers(model)):
        raise probe.CheckFailed(f"these layers could overflow on a CPU without VNNI: {', '.join(layers)}")
    return proto


def _fold_into_norms(graph: ir.Graph) -> None:
    """Folds the scale and shift that follow a LayerNormalization into its own, where they cost nothing."""
    for norm in nodes_of(graph, "LayerNormalization"):
        scale, bias = constant(norm, 1), constant(norm, 2)
        if scale is None or scale.ndim != 1 or attribute(norm, "axis", -1) != -1:
            continue
        if bias is None and any(norm.inputs[2:]):
            continue
        value, axes_behind = norm.outputs[0], 0  # how many axes come after the normalised one
        if (mover := only_user(value, "Transpose")) and (perm := list(attribute(mover, "perm", ()))):
            value, axes_behind = mover.outputs[0], len(perm) - 1 - perm.index(len(perm) - 1)
        shift = np.zeros_like(scale) if bias is None else bias
        while (user := only_user(value, "Mul", "Add")) and operand(user) is value:
            term = constant(user, 1)
            if term is None or term.shape != (len(scale), *[1] * axes_behind) or user.outputs[0].is_graph_output():
                break
            term = term.ravel()
            scale, shift = (scale * term, shift * term) if user.op_type == "Mul" else (scale, shift + term)
            set_constant(norm, 1, scale)
            set_constant(norm, 2, shift)
            replace(user.outputs[0], value)


def _shorten_names(graph: ir.Graph, kept: Collection[str]) -> None:
    """Names would otherwise be a tenth of a small file. Inputs, outputs and layers keep theirs."""
    taken = {*kept, *(value.name for value in (*graph.inputs, *graph.outputs))}
    for body in graph.subgraphs():
        taken.update(body.initializers, (value.name for value in body.inputs))
        taken.update(value.name for node in body for value in node.outputs)
    values = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    values = [value for value in values if value.name and not value.is_graph_output() and value.name not in kept]
    names = [name for index in range(len(values) + len(taken)) if (name := f"_{index:x}") not in taken]
    ir.convenience.rename_values(values, names[: len(values)])
    for index, node in enumerate(graph):
        if not any(word in node.op_type for word in ("Conv", "Gemm", "MatMul")):
            node.name = f"_{index:x}"
